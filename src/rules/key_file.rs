//! The key file: CSV as spreadsheets save it, read as a stream so that its text is never held.

use std::io::{self, BufRead, BufReader, Read};

use csv::{ByteRecord, ReaderBuilder, Terminator};

use super::accounts::{Accounts, CUSTOMER_NAME, PlanId};
use super::plan::Plans;
use super::{Subject, is_customer_name};
use crate::config::{self, Diagnostic};

/// Keeps every offset within 32 bits.
pub(super) const MAX_BYTES: u64 = 2 << 30;
/// A title and notes may stand above the header.
const MAX_LINES_ABOVE: usize = 20;

/// From these, and a sixteenth to spare, the size of the tables is estimated.
const SAMPLE_ROWS: u64 = 10_000;
/// Keeps a run of empty rows from inflating the estimate.
const SHORTEST_ROW: u64 = 16;

struct Header {
    line: usize,
    /// The last byte of its line ending.
    ending: u8,
    columns: Columns,
}

struct Columns {
    delimiter: u8,
    key: usize,
    customer: Option<usize>,
    plan: Option<usize>,
    count: usize,
}

impl Header {
    /// With one byte to end every row, the last too, the reader's position tells the row's line.
    fn rows<R: Read>(&self, below: R) -> csv::Reader<impl Read + use<R>> {
        reader(self.columns.delimiter)
            .terminator(Terminator::Any(self.ending))
            .from_reader(below.chain(io::Cursor::new([self.ending])))
    }
}

/// Adds the file's rows to `accounts`. No message quotes a cell that might be a key.
pub(super) fn read(
    name: &str,
    input: impl Read,
    length: u64,
    plans: &Plans,
    accounts: &mut Accounts,
) -> Result<(), Diagnostic> {
    let unreadable = |error: io::Error| config::unreadable(name, &error);
    let mut input = BufReader::with_capacity(1 << 16, input);
    let header = find_header(&mut input).map_err(unreadable)?.ok_or_else(|| {
        Diagnostic::new("no header row is found")
            .help("name the columns key,customer,plan; other columns may stand beside all three")
            .in_file(name)
    })?;
    let mut rows = header.rows(input);
    let mut row = ByteRecord::new();
    while rows.read_byte_record(&mut row).map_err(|error| unreadable(error.into()))? {
        let after = rows.position();
        let line = header.line + (after.line() - 1).max(after.record()) as usize;
        if after.record() == SAMPLE_ROWS {
            let row_bytes = (after.byte() / SAMPLE_ROWS).max(SHORTEST_ROW);
            accounts.reserve((length / row_bytes * 17 / 16) as usize);
        }
        add_row(&row, line, &header.columns, plans, accounts)
            .map_err(|fault| fault.in_file(name).at_line(line))?;
    }
    Ok(())
}

fn reader(delimiter: u8) -> ReaderBuilder {
    let mut builder = ReaderBuilder::new();
    builder.has_headers(false).flexible(true).delimiter(delimiter);
    builder
}

/// Reads through the header.
fn find_header(input: &mut impl BufRead) -> io::Result<Option<Header>> {
    for line in 1..=MAX_LINES_ABOVE {
        let buffer = input.fill_buf()?;
        let end = memchr::memchr2(b'\r', b'\n', buffer).unwrap_or(buffer.len());
        let columns = b",;\t|".iter().find_map(|&delimiter| columns(&buffer[..end], delimiter));
        let (ending, length) = match buffer[end..] {
            [b'\r', b'\n', ..] => (b'\n', end + 2),
            [ending, ..] => (ending, end + 1),
            [] => (b'\n', end),
        };
        input.consume(length);
        if let Some(columns) = columns {
            return Ok(Some(Header { line, ending, columns }));
        }
    }
    Ok(None)
}

fn columns(line: &[u8], delimiter: u8) -> Option<Columns> {
    let header = reader(delimiter).from_reader(line).into_byte_records().next()?.ok()?;
    let letters = |cell: &[u8]| -> Vec<u8> {
        cell.iter().filter(|b| b.is_ascii_alphanumeric()).map(u8::to_ascii_lowercase).collect()
    };
    let find = |names: &[&str]| {
        names
            .iter()
            .find_map(|name| header.iter().position(|cell| letters(cell) == name.as_bytes()))
    };
    let columns = Columns {
        delimiter,
        key: find(&["key", "apikey", "keys"])?,
        customer: find(&["customer", "customerid", "customername", "customers"]),
        plan: find(&["plan", "planname", "plans"]),
        count: header.len(),
    };
    // Unless both are found, another column may be one of them misspelt, and must not go unread.
    let known = 1 + usize::from(columns.customer.is_some()) + usize::from(columns.plan.is_some());
    let named = header.iter().filter(|cell| !letters(cell).is_empty()).count();
    (known == 3 || known == named).then_some(columns)
}

fn add_row(
    row: &ByteRecord,
    line: usize,
    columns: &Columns,
    plans: &Plans,
    accounts: &mut Accounts,
) -> Result<(), Diagnostic> {
    if is_blank_or_comment(row) {
        return Ok(());
    }
    let needed = [Some(columns.key), columns.customer, columns.plan].into_iter().flatten().max();
    if needed >= Some(row.len()) || !row.iter().skip(columns.count).all(is_blank) {
        let (found, count) = (row.len(), columns.count);
        return Err(Diagnostic::new(format!("the header has {count} cells, and this row {found}"))
            .help("keep the separator of an empty cell, and quote a cell that holds a separator"));
    }
    let cell = |column: Option<usize>| {
        let text = str::from_utf8(column.map_or(b"", |column| &row[column]));
        text.map(str::trim).map_err(|_| {
            Diagnostic::new("this row is not UTF-8").help("save the file as \"CSV UTF-8\"")
        })
    };
    let (key, customer, plan) =
        (cell(Some(columns.key))?, cell(columns.customer)?, cell(columns.plan)?);
    if is_rounded_number(key) {
        return Err(Diagnostic::new("a spreadsheet has rounded this key as a number")
            .help("format the column as text, and enter the keys again"));
    }
    let digest = Subject::listed_key(key).map_err(Diagnostic::new)?;
    let subject = match customer {
        "" => digest,
        name if is_customer_name(name) => Subject::customer(name),
        _ => return Err(Diagnostic::new(CUSTOMER_NAME)),
    };
    let record = accounts.open(subject, customer);
    accounts.add_key(digest, record, line as u32);
    if !plan.is_empty() {
        let plan = plans.id(plan).ok_or_else(|| plans.unknown(plan))?;
        if let Some(other) = accounts.set_plan(record, plan).filter(|&other| other != plan) {
            return Err(two_plans(customer, [other, plan], plans));
        }
    }
    Ok(())
}

fn is_blank(cell: &[u8]) -> bool {
    cell.trim_ascii().is_empty()
}

fn is_blank_or_comment(row: &ByteRecord) -> bool {
    row.iter().all(is_blank) || row[0].starts_with(b"#")
}

/// A key file that [`read`] accepts, with only its three columns, and each key put through `seal`.
pub(super) fn rewrite(text: &str, seal: impl Fn(&str) -> String) -> io::Result<String> {
    let mut input = text.as_bytes();
    let header = find_header(&mut input)?.ok_or(io::ErrorKind::InvalidInput)?;
    let mut output = csv::Writer::from_writer(Vec::new());
    output.write_record(["key", "customer", "plan"])?;
    let (mut rows, columns) = (header.rows(input), header.columns);
    let mut row = ByteRecord::new();
    while rows.read_byte_record(&mut row)? {
        if !is_blank_or_comment(&row) {
            let [key, customer, plan] = [Some(columns.key), columns.customer, columns.plan]
                .map(|column| str::from_utf8(row.get(column?)?).ok().map(str::trim))
                .map(Option::unwrap_or_default);
            output.write_record([&seal(key), customer, plan])?;
        }
    }
    let output = output.into_inner().map_err(|error| error.into_error())?;
    String::from_utf8(output).map_err(io::Error::other)
}

/// Such as `1.23457E+15`.
fn is_rounded_number(key: &str) -> bool {
    matches!(key.as_bytes(), [b'1'..=b'9', b'.' | b',', .., b'E', b'+', _, _])
}

fn two_plans(customer: &str, ids: [PlanId; 2], plans: &Plans) -> Diagnostic {
    let [first, second] = ids.map(|id| &plans.get(id).name);
    let owner = if customer.is_empty() { "this key".into() } else { format!("`{customer}`") };
    Diagnostic::new(format!("{owner} is on plan `{second}` here, and on `{first}` elsewhere"))
        .help("a customer has one plan for all its keys")
}
