//! A gigabyte each way, through curl, over each protocol.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;

use rig::promises::Row;
use rig::{Authority, Gateway};

use crate::{AMPLE, megabytes};

const SIZE: u64 = 1 << 30;

pub fn run() -> Vec<Row> {
    let upstream = TcpListener::bind("127.0.0.1:0").unwrap();
    let settings = format!("upstreams.api.servers = ['{}']", upstream.local_addr().unwrap());
    std::thread::spawn(move || upstream.incoming().flatten().try_for_each(|socket| serve(&socket)));
    let mut rows = Vec::new();
    for (protocol, scheme, option) in
        [("HTTP/1.1", "http", "--http1.1"), ("HTTP/2 and TLS", "https", "--http2")]
    {
        for (way, arguments) in [("upload", &["-T", "large"][..]), ("download", &[])] {
            let mut setup = Gateway::with_rules(AMPLE).settings(&settings);
            if scheme == "https" {
                setup = setup.tls(&Authority::new(), &["127.0.0.1"]);
            }
            let gateway = setup.start();
            File::create(gateway.path("large")).unwrap().set_len(SIZE).unwrap();
            let before = gateway.peak_memory();
            let output = Command::new("curl")
                .args(["-sSf", option, "--cacert", "ca.pem", "-o", "/dev/null", "--noproxy", "*"])
                .args([
                    "-w",
                    "%{size_upload} %{size_download}",
                    &format!("{scheme}://{}/", gateway.address),
                ])
                .args(arguments)
                .current_dir(gateway.path(""))
                .output()
                .unwrap();
            let moved = String::from_utf8_lossy(&output.stdout).contains(&SIZE.to_string());
            assert!(output.status.success() && moved, "{output:?}");
            let growth = megabytes(gateway.peak_memory() - before);
            rows.push(Row {
                case: format!("A 1 GiB {way} over {protocol}"),
                promise: "resident memory moves by under 20 MB",
                measured: format!("{growth:.1} MB"),
                holds: growth < 20.0,
            });
        }
    }
    rows
}

/// Takes a whole upload before it answers, or sends a download.
fn serve(mut socket: &TcpStream) -> io::Result<()> {
    let mut request = BufReader::with_capacity(1 << 16, socket);
    let head: Vec<_> =
        (&mut request).lines().map_while(Result::ok).take_while(|it| !it.is_empty()).collect();
    let is_upload = head[0].starts_with("PUT");
    if is_upload {
        assert_eq!(io::copy(&mut request.take(SIZE), &mut io::sink())?, SIZE);
    }
    let length = if is_upload { 0 } else { SIZE };
    write!(socket, "HTTP/1.1 200 OK\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n")?;
    (0..length >> 16).try_for_each(|_| socket.write_all(&[0; 1 << 16]))
}
