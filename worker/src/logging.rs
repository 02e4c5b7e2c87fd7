//! Log lines on standard error, as `key=value` text or JSON, each with the worker's id.

use std::{
    fmt,
    io::Write,
    sync::{Mutex, OnceLock, PoisonError},
};

use procx_crds::settings::{LogFormat, LogLevel, LogSettings};
use tracing::{
    Event, Level, Subscriber,
    field::{Field, Visit},
    span,
};
use tracing_subscriber::{
    Layer,
    filter::Targets,
    layer::{Context, SubscriberExt},
    registry::LookupSpan,
};

struct Pending {
    lines: Vec<u8>,
    corks: u32,
    /// Kept below the log lines on a terminal.
    progress: String,
}

static PENDING: Mutex<Pending> =
    Mutex::new(Pending { lines: Vec::new(), corks: 0, progress: String::new() });

fn pending(change: impl FnOnce(&mut Pending)) {
    let mut pending = PENDING.lock().unwrap_or_else(PoisonError::into_inner);
    change(&mut pending);
    if pending.corks == 0 && !pending.lines.is_empty() {
        if !pending.progress.is_empty() {
            pending.lines =
                [CLEAR_LINE.as_bytes(), &pending.lines, pending.progress.as_bytes()].concat();
        }
        // A closed standard error is no reason to stop working.
        let _ = std::io::stderr().write_all(&pending.lines);
        pending.lines.clear();
    }
}

const CLEAR_LINE: &str = "\r\x1b[K";

/// Replaces the terminal's last line, or with empty text removes it.
pub(crate) fn show_progress(text: &str) {
    pending(|pending| {
        if pending.progress != text {
            let _ = write!(std::io::stderr(), "{CLEAR_LINE}{text}");
            pending.progress = text.to_owned();
        }
    });
}

/// Gathers the lines that `work` logs into one write, which costs more than a warm handler's job.
pub(crate) fn in_one_write<T>(work: impl FnOnce() -> T) -> T {
    pending(|pending| pending.corks += 1);
    let result = work();
    pending(|pending| pending.corks -= 1);
    result
}

static FORMAT: OnceLock<LogFormat> = OnceLock::new();

pub(crate) fn is_json() -> bool {
    FORMAT.get() == Some(&LogFormat::Json)
}

pub fn start(settings: &LogSettings, worker_id: &str) {
    FORMAT.get_or_init(|| settings.log_format);
    let level = match settings.log_level {
        LogLevel::Trace => Level::TRACE,
        LogLevel::Debug => Level::DEBUG,
        LogLevel::Info => Level::INFO,
        LogLevel::Warn => Level::WARN,
        LogLevel::Error => Level::ERROR,
    };
    // Client libraries log URLs, queries and payloads, so only our own lines pass.
    let ours = Targets::new().with_target("procx", level);
    let lines = Lines { format: settings.log_format, worker_id: worker_id.to_owned() };
    let _ = tracing::subscriber::set_global_default(
        tracing_subscriber::registry().with(lines).with(ours),
    );
}

struct Lines {
    format: LogFormat,
    worker_id: String,
}

/// A span's fields, as they go in each line that is logged inside it.
struct SpanFields(Vec<u8>);

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Lines {
    fn on_new_span(&self, fields: &span::Attributes<'_>, id: &span::Id, context: Context<'_, S>) {
        let mut out = Vec::new();
        fields.record(&mut Line { format: self.format, out: &mut out });
        context.span(id).inspect(|span| span.extensions_mut().insert(SpanFields(out)));
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        let level = match *event.metadata().level() {
            Level::ERROR => "error",
            Level::WARN => "warn",
            Level::INFO => "info",
            Level::DEBUG => "debug",
            Level::TRACE => "trace",
        };
        pending(|pending| {
            let mut line = Line { format: self.format, out: &mut pending.lines };
            let _ = match self.format {
                LogFormat::Text => write!(line.out, "time={:.3}", jiff::Timestamp::now()),
                LogFormat::Json => write!(line.out, "{{\"time\":\"{:.3}\"", jiff::Timestamp::now()),
            };
            line.text("level", level);
            line.text("worker", &self.worker_id);
            if let Some(span) = context.lookup_current()
                && let Some(SpanFields(fields)) = span.extensions().get()
            {
                line.out.extend_from_slice(fields);
            }
            event.record(&mut line);
            line.out.extend_from_slice(if self.format == LogFormat::Json { b"}\n" } else { b"\n" });
        });
    }
}

struct Line<'a> {
    format: LogFormat,
    out: &'a mut Vec<u8>,
}

impl Line<'_> {
    fn key(&mut self, name: &str) {
        let (before, after) =
            if self.format == LogFormat::Json { (",\"", "\":") } else { (" ", "=") };
        for part in [before, if name == "message" { "msg" } else { name }, after] {
            self.out.extend_from_slice(part.as_bytes());
        }
    }

    /// Quoting keeps an id or an error from forging a line.
    fn text(&mut self, name: &str, value: &str) {
        self.key(name);
        let plain = || {
            !value.is_empty()
                && value.bytes().all(|byte| byte.is_ascii_graphic() && !b"\"=\\".contains(&byte))
        };
        if self.format == LogFormat::Text && plain() {
            self.out.extend_from_slice(value.as_bytes());
        } else {
            let _ = serde_json::to_writer(&mut *self.out, value);
        }
    }

    fn bare(&mut self, field: &Field, value: impl serde::Serialize) {
        self.key(field.name());
        let _ = serde_json::to_writer(&mut *self.out, &value);
    }
}

impl Visit for Line<'_> {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.text(field.name(), value);
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.text(field.name(), &format!("{value:?}"));
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.bare(field, value);
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.bare(field, value);
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        self.bare(field, value);
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.bare(field, value);
    }
}
