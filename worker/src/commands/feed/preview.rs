//! What `-dry-run` prints.

use std::io::{self, Write};

use jiff::Timestamp;
use serde_json::{json, value::RawValue};

use super::table::Table;

pub fn write(
    out: impl Write,
    table: &Table,
    after: Timestamp,
    count: usize,
    as_json: bool,
) -> io::Result<()> {
    let mut out = io::BufWriter::new(out);
    for entry in &table.crontab.entries {
        let next: Vec<_> = entry.ticks(after).take(count).collect();
        let tick = next.first().copied().unwrap_or(after);
        let message =
            table.format.message(&table.crontab, entry, tick).map_err(io::Error::other)?;
        let (id, schedule, zone) =
            (table.format.entry_id(entry), &entry.schedule, entry.zone_name());
        if as_json {
            let object = json!({
                "entry_id": id,
                "line": entry.line,
                "schedule": schedule.to_string(),
                "time_zone": zone,
                "next": next,
                "message": RawValue::from_string(message.body)?,
                "group": message.group,
                "deduplication_id": message.deduplication_id,
            });
            writeln!(out, "{object}")?;
            continue;
        }
        writeln!(out, "entry {id}, line {}: {schedule} in {zone}", entry.line)?;
        for tick in &next {
            writeln!(
                out,
                "  next     {}",
                tick.to_zoned(entry.zone.clone()).strftime("%a %F %T %:z")
            )?;
        }
        if next.is_empty() {
            writeln!(out, "  next     never")?;
        }
        writeln!(out, "  message  {}", message.body)?;
    }
    out.flush()
}
