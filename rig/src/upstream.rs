//! An HTTP/1.1 server that records every request and answers as its test says.

use std::io::{self, BufReader, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Instant;

use parking_lot::Mutex;

use super::message::{Headers, read_body, read_head};

/// Dropping it is the server's death: the port and every connection close.
pub struct Upstream {
    pub address: SocketAddr,
    state: Arc<Mutex<State>>,
    acceptor: Option<JoinHandle<()>>,
}

#[derive(Default)]
struct State {
    received: Vec<Received>,
    connections: Vec<TcpStream>,
    is_stopped: bool,
}

#[derive(Clone, Debug)]
pub struct Received {
    pub at: Instant,
    pub method: String,
    pub target: String,
    pub headers: Headers,
    pub body: Vec<u8>,
}

type TakeOver = Box<dyn FnOnce(&mut TcpStream) -> io::Result<()>>;

pub struct Reply {
    status: u16,
    headers: Headers,
    body: Vec<u8>,
    take_over: Option<TakeOver>,
}

impl Reply {
    pub fn status(status: u16) -> Self {
        Self { status, headers: Headers::default(), body: Vec::new(), take_over: None }
    }

    pub fn ok() -> Self {
        Self::status(200).body("ok")
    }

    /// Hands the socket to `write`, to stream, stall or misbehave, and then closes it.
    pub fn raw(write: impl FnOnce(&mut TcpStream) -> io::Result<()> + 'static) -> Self {
        Self { take_over: Some(Box::new(write)), ..Self::ok() }
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.0.push((name.into(), value.into()));
        self
    }

    pub fn body(self, body: impl Into<Vec<u8>>) -> Self {
        Self { body: body.into(), ..self }
    }
}

impl Upstream {
    /// Answers 200 `ok` to everything.
    pub fn start() -> Self {
        Self::answering(|_| Reply::ok())
    }

    /// Each connection has a thread of its own, so `script` may block.
    pub fn answering(script: impl Fn(&Received) -> Reply + Send + Sync + 'static) -> Self {
        Self::at(([127, 0, 0, 1], 0).into(), script)
    }

    pub fn at(
        address: SocketAddr,
        script: impl Fn(&Received) -> Reply + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind(address).unwrap();
        socket2::SockRef::from(&listener).listen(4096).unwrap();
        let address = listener.local_addr().unwrap();
        let state = Arc::<Mutex<State>>::default();
        let (shared, script) = (state.clone(), Arc::new(script));
        let acceptor = thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                if shared.lock().is_stopped {
                    return;
                }
                shared.lock().connections.push(stream.try_clone().unwrap());
                let (state, script) = (shared.clone(), script.clone());
                thread::spawn(move || {
                    let mut stream = BufReader::new(stream);
                    let _ = serve(&mut stream, &state, &*script);
                    stream.get_ref().shutdown(Shutdown::Both)
                });
            }
        });
        Self { address, state, acceptor: Some(acceptor) }
    }

    /// How many requests have arrived.
    pub fn count(&self) -> usize {
        self.state.lock().received.len()
    }

    /// How many connections have ever been opened.
    pub fn connections(&self) -> usize {
        self.state.lock().connections.len()
    }

    pub fn received(&self) -> Vec<Received> {
        self.state.lock().received.clone()
    }

    /// Returns the requests so far and forgets them, so that a long run does not fill memory.
    pub fn take_received(&self) -> Vec<Received> {
        std::mem::take(&mut self.state.lock().received)
    }

    #[track_caller]
    pub fn last(&self) -> Received {
        self.state.lock().received.last().expect("a request reached the upstream").clone()
    }
}

impl Drop for Upstream {
    fn drop(&mut self) {
        self.state.lock().is_stopped = true;
        let _wakes_the_acceptor = TcpStream::connect(self.address);
        self.acceptor.take().map(JoinHandle::join);
        for connection in self.state.lock().connections.drain(..) {
            let _ = connection.shutdown(Shutdown::Both);
        }
    }
}

fn serve(
    stream: &mut BufReader<TcpStream>,
    state: &Mutex<State>,
    script: &impl Fn(&Received) -> Reply,
) -> io::Result<()> {
    stream.get_ref().set_nodelay(true)?;
    loop {
        let (start, headers) = read_head(stream)?;
        let mut words = start.split(' ').map(String::from);
        let (method, target) = words.next().zip(words.next()).ok_or(io::ErrorKind::InvalidData)?;
        let body = read_body(stream, &headers)?.unwrap_or_default();
        let request = Received { at: Instant::now(), method, target, headers, body };
        state.lock().received.push(request.clone());

        let Reply { status, headers, body, take_over } = script(&request);
        if let Some(take_over) = take_over {
            return take_over(stream.get_mut());
        }
        let (headers, length) = (headers.render(), body.len());
        let head = format!("HTTP/1.1 {status} Test\r\n{headers}Content-Length: {length}\r\n\r\n");
        let has_body = request.method != "HEAD" && !matches!(status, 204 | 304);
        stream
            .get_mut()
            .write_all(&[head.as_bytes(), if has_body { &body } else { &[] }].concat())?;
    }
}
