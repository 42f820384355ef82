//! The commands that write and print keys and values.

use std::ffi::OsString;
use std::io::{self, BufWriter, IsTerminal, Read, StdoutLock, Write};
use std::path::Path;

use interchange::Record;
use lsm::{Durability, MAX_VALUE_LEN};

use crate::args::{KeyArgs, PutArgs, ScanArgs, StoreArgs};
use crate::failure::{Failure, Result, Status};
use crate::output::{Escaped, unless_reader_left};
use crate::progress::Progress;
use crate::store::{self, Access};
use crate::{files, size};

pub fn put(store: &StoreArgs, args: PutArgs) -> Result<()> {
    let KeyArgs { key, hex } = args.key;
    let key = argument_bytes(key, hex)?;
    let value = match args.value_file {
        Some(path) => read_value(&path)?,
        None => argument_bytes(args.value.unwrap_or_default(), hex)?,
    };
    let records = vec![Record { key, value }];
    store::with(store, Access::Write, |store| store.put(records, Durability::Synced))
}

pub fn delete(store: &StoreArgs, KeyArgs { key, hex }: KeyArgs) -> Result<()> {
    let key = argument_bytes(key, hex)?;
    store::with(store, Access::Write, |store| store.delete(key))
}

pub fn get(store: &StoreArgs, KeyArgs { key, hex }: KeyArgs, raw: bool) -> Result<()> {
    let key = argument_bytes(key, hex)?;
    store::with(store, Access::Read, |store| {
        let value =
            store.get(key)?.ok_or_else(|| Failure::new(Status::NotFound, "key not found"))?;
        unless_reader_left(print_value(&value, hex, raw).map_err(Failure::output))
    })
}

pub fn scan(store: &StoreArgs, args: ScanArgs) -> Result<()> {
    let prefix = argument_bytes(args.prefix.unwrap_or_default(), args.hex)?;
    store::with(store, Access::Read, |store| {
        let records = store.scan(prefix, args.reverse)?.take(args.limit.unwrap_or(usize::MAX));
        print_records("Scanning", records, |out, key, value| {
            if args.hex {
                writeln!(out, "{}\t{}", hex::encode(key), hex::encode(value))
            } else {
                writeln!(out, "{}\t{}", Escaped(key), Escaped(value))
            }
        })
    })
}

pub fn export(store: &StoreArgs) -> Result<()> {
    store::with(store, Access::Read, |store| {
        print_records("Exporting", store.scan(Vec::new(), false)?, interchange::write_json_line)
    })
}

fn print_value(value: &[u8], hex: bool, raw: bool) -> io::Result<()> {
    let mut out = io::stdout().lock();
    if hex {
        out.write_all(hex::encode(value).as_bytes())?;
    } else if out.is_terminal() {
        write!(out, "{}", Escaped(value))?;
    } else {
        out.write_all(value)?;
    }
    if !raw {
        writeln!(out)?;
    }
    out.flush()
}

fn print_records(
    activity: &'static str,
    records: impl Iterator<Item = Result<Record>>,
    print: impl Fn(&mut BufWriter<StdoutLock<'static>>, &[u8], &[u8]) -> io::Result<()>,
) -> Result<()> {
    let mut out = BufWriter::with_capacity(64 << 10, io::stdout().lock());
    let mut progress = Progress::beside_output(activity);
    let printed = (0..).zip(records).try_for_each(|(count, record)| {
        let Record { key, value } = record?;
        progress.records(count);
        print(&mut out, &key, &value).map_err(Failure::output)
    });
    unless_reader_left(printed.and_then(|()| out.flush().map_err(Failure::output)))
}

pub(super) fn argument_bytes(argument: OsString, hex: bool) -> Result<Vec<u8>> {
    let bytes = argument.into_encoded_bytes();
    if !hex {
        return Ok(bytes);
    }
    hex::decode(bytes.strip_prefix(b"0x").unwrap_or(&bytes))
        .map_err(|_| Failure::usage("with --hex, keys and values are pairs of hexadecimal digits"))
}

fn read_value(path: &Path) -> Result<Vec<u8>> {
    let limit = MAX_VALUE_LEN as u64;
    let mut value = Vec::new();
    let mut input = files::open_input(path)?.take(limit + 1);
    input.read_to_end(&mut value).map_err(|error| Failure::unreadable(path, error))?;
    if value.len() > MAX_VALUE_LEN {
        return Err(Failure::usage(format_args!("a value is at most {}", size::display(limit))));
    }
    Ok(value)
}
