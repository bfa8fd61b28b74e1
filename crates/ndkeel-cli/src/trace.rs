//! `--trace`: the runtime's tracing spans, as a JSON file that Perfetto and Chrome open.
//!
//! A run is short, so events gather in memory and are written once at the end. No file is touched
//! while a span is being timed.

use std::collections::HashMap;
use std::fmt::Debug;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, ThreadId};
use std::time::Instant;

use ndkeel_core::{Result, error};
use serde_json::{Map, Value, json};
use tracing::field::{Field, Visit};
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};

/// A subscriber that keeps every span and event of the process.
pub(crate) struct Trace {
    start: Instant,
    log: Mutex<Log>,
}

#[derive(Default)]
struct Log {
    /// A span's id is one more than its position.
    spans: Vec<Span>,
    events: Vec<Mark>,
    /// Each thread's number and name.
    threads: HashMap<ThreadId, (usize, String)>,
}

struct Span {
    metadata: &'static Metadata<'static>,
    fields: Fields,
}

struct Mark {
    span: usize,
    /// The format's letter: `B` begins a span, `E` ends it, and `i` is an instant.
    phase: char,
    thread: usize,
    micros: f64,
}

#[derive(Default)]
struct Fields(Map<String, Value>);

impl Visit for Fields {
    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.record_str(field, &format!("{value:?}"));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.0.insert(field.name().into(), value.into());
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.0.insert(field.name().into(), value.into());
    }
}

impl Trace {
    /// Starts to collect from every thread.
    pub(crate) fn install() -> Result<Arc<Self>> {
        let trace = Arc::new(Self { start: Instant::now(), log: Mutex::default() });
        tracing::subscriber::set_global_default(trace.clone())
            .map_err(|cause| error!(Busy, "{cause}"))?;
        Ok(trace)
    }

    pub(crate) fn write(&self, path: &Path) -> Result<()> {
        let log = self.log();
        let names = log.threads.values().map(|(thread, name)| {
            json!({"name": "thread_name", "ph": "M", "pid": 1, "tid": thread, "args": {"name": name}})
        });
        let events = log.events.iter().map(|mark| {
            let Span { metadata, fields } = &log.spans[mark.span];
            json!({
                "name": metadata.name(), "cat": metadata.target(), "args": fields.0,
                "ph": mark.phase, "ts": mark.micros, "pid": 1, "tid": mark.thread,
            })
        });
        let lines: Vec<_> = names.chain(events).map(|event| event.to_string()).collect();
        std::fs::write(path, format!("{{\"traceEvents\": [\n{}\n]}}\n", lines.join(",\n")))
            .map_err(|cause| error!(Io, "{}: {cause}", path.display()))
    }

    fn log(&self) -> MutexGuard<'_, Log> {
        self.log.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn add(&self, metadata: &'static Metadata<'static>, fields: Fields) -> Id {
        let mut log = self.log();
        log.spans.push(Span { metadata, fields });
        Id::from_u64(log.spans.len() as u64)
    }

    fn mark(&self, span: &Id, phase: char) {
        let micros = self.start.elapsed().as_secs_f64() * 1e6;
        let (mut log, current) = (self.log(), thread::current());
        let next = log.threads.len() + 1;
        let name = || current.name().map_or_else(|| format!("thread {next}"), str::to_owned);
        let thread = log.threads.entry(current.id()).or_insert_with(|| (next, name())).0;
        log.events.push(Mark { span: span.into_u64() as usize - 1, phase, thread, micros });
    }
}

impl Subscriber for Trace {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn new_span(&self, span: &Attributes<'_>) -> Id {
        let mut fields = Fields::default();
        span.record(&mut fields);
        self.add(span.metadata(), fields)
    }

    fn record(&self, span: &Id, values: &Record<'_>) {
        let mut fields = Fields::default();
        values.record(&mut fields);
        self.log().spans[span.into_u64() as usize - 1].fields.0.extend(fields.0);
    }

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn event(&self, event: &Event<'_>) {
        let mut fields = Fields::default();
        event.record(&mut fields);
        self.mark(&self.add(event.metadata(), fields), 'i');
    }

    fn enter(&self, span: &Id) {
        self.mark(span, 'B');
    }

    fn exit(&self, span: &Id) {
        self.mark(span, 'E');
    }
}
