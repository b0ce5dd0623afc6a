//! Streams, events and graphs. Work runs at once, unless it is captured or held back.

use std::mem::take;
use std::time::{Duration, Instant};

use crate::driver::{Answer, Driver, Refusal, Resource, require, status};
use crate::memory::{DEVICE, PINNED, pointer};
use crate::module::Launch;
use crate::resident::{self, Resident};

/// Keeps a host that polls an event from taking a core away from other tests.
const POLL_TIME: Duration = Duration::from_micros(100);

#[derive(Clone)]
pub enum Work {
    Upload { to: u64, from: u64, bytes: usize },
    Download { to: u64, from: u64, bytes: usize },
    Copy { to: u64, from: u64, bytes: usize },
    Fill { to: u64, value: u8, bytes: usize },
    Record { event: usize },
    Launch(Box<Launch>),
}

#[derive(Default)]
pub struct Stream {
    /// A launch that is held back, and what came after it.
    late: Vec<Work>,
    capture: Option<Vec<Work>>,
    /// The last that was launched on it. Only events may follow one.
    pub resident: Option<Resident>,
    pub priority: i32,
}

impl Stream {
    pub fn with_priority(priority: i32) -> Self {
        Self { priority, ..Self::default() }
    }
}

impl Driver {
    pub fn submit(&mut self, stream: usize, work: Work) -> Answer {
        let is_held = self.holds_launches && matches!(work, Work::Launch(_));
        let (resident, priority) =
            self.stream(stream).map(|it| (it.resident.clone(), it.priority))?;
        match work {
            Work::Record { event } => _ = self.event_waits.insert(event, resident),
            Work::Launch(_) if resident.is_none() => self.last_priority = priority,
            _ => require(resident.is_none(), "work behind a resident kernel")?,
        }
        let stream = self.stream(stream)?;
        match &mut stream.capture {
            Some(graph) => graph.push(work),
            None if is_held || !stream.late.is_empty() => stream.late.push(work),
            None => self.execute(&work)?,
        }
        Ok(())
    }

    pub fn hold_launches(&mut self, hold: bool) {
        self.holds_launches = hold;
        resident::hold(hold);
        let mut late = Vec::new();
        for resource in self.resources.values_mut() {
            if let (Resource::Stream(stream), false) = (resource, hold) {
                late.extend(take(&mut stream.late));
            }
        }
        self.settle("late work", |driver| late.iter().try_for_each(|work| driver.execute(work)));
    }

    pub fn query_event(&mut self, event: usize) -> Answer {
        self.event(event)?;
        let records = |work: &Work| matches!(work, Work::Record { event: it } if *it == event);
        let awaits =
            |it: &Resource| matches!(it, Resource::Stream(it) if it.late.iter().any(records));
        let resident = self.event_waits.get(&event).and_then(Option::as_ref);
        if !self.resources.values().any(awaits) && !resident.is_some_and(Resident::is_running) {
            return Ok(());
        }
        std::thread::sleep(POLL_TIME);
        Err(Refusal::Status(status::NOT_READY))
    }

    /// Null is the legacy stream, on which only `copy_now` works.
    pub fn synchronize(&mut self, stream: usize) -> Answer {
        if stream == 0 {
            return Ok(());
        }
        let stream = self.stream(stream)?;
        require(stream.capture.is_none() && stream.late.is_empty(), "the wait would never end")
    }

    pub fn destroy_stream(&mut self, stream: usize) -> Answer {
        self.destroy(stream, |it| matches!(it, Resource::Stream(stream) if stream.late.is_empty()))
    }

    pub fn elapsed_ms(&mut self, start: usize, end: usize) -> Answer<f32> {
        self.query_event(end)?;
        let (Some(start), Some(end)) = (*self.event(start)?, *self.event(end)?) else {
            return Err(Refusal::Status(status::NOT_READY));
        };
        Ok(1e3 * end.duration_since(start).as_secs_f32())
    }

    pub fn begin_capture(&mut self, stream: usize) -> Answer {
        require(self.stream(stream)?.capture.replace(Vec::new()).is_none(), "a second capture")
    }

    pub fn end_capture(&mut self, stream: usize) -> Answer<usize> {
        let graph = self.stream(stream)?.capture.take();
        require(graph.is_some(), "no capture has begun")?;
        self.create(Resource::Graph(graph.unwrap_or_default()))
    }

    pub fn instantiate(&mut self, graph: usize) -> Answer<usize> {
        let work = self.graph(graph)?;
        self.create(Resource::Graph(work))
    }

    pub fn replay(&mut self, graph: usize, stream: usize) -> Answer {
        self.graph(graph)?.into_iter().try_for_each(|work| self.submit(stream, work))
    }

    fn execute(&mut self, work: &Work) -> Answer {
        match *work {
            // With pageable memory, a real driver would allocate and wait.
            Work::Upload { to, from, bytes } => {
                self.check_range(PINNED, from, bytes as u64)?;
                // SAFETY: the host's side is checked.
                unsafe { self.copy_now(to, to, from, bytes) }
            }
            Work::Download { to, from, bytes } => {
                self.check_range(PINNED, to, bytes as u64)?;
                // SAFETY: the host's side is checked.
                unsafe { self.copy_now(from, to, from, bytes) }
            }
            Work::Copy { to, from, bytes } => {
                self.check_range(DEVICE, from, bytes as u64)?;
                require(to.abs_diff(from) >= bytes as u64, "a copy onto itself")?;
                // SAFETY: the other side is checked.
                unsafe { self.copy_now(to, to, from, bytes) }
            }
            Work::Fill { to, value, bytes } => {
                self.check_range(DEVICE, to, bytes as u64)?;
                // SAFETY: the range is checked.
                unsafe { pointer(to).write_bytes(value, bytes) };
                Ok(())
            }
            Work::Record { event } => self.event(event).map(|at| *at = Some(Instant::now())),
            Work::Launch(ref launch) => self.run(launch),
        }
    }

    pub fn stream(&mut self, handle: usize) -> Answer<&mut Stream> {
        match self.resources.get_mut(&handle) {
            Some(Resource::Stream(stream)) => Ok(stream),
            _ => Err(Refusal::Violation("bad stream".to_owned())),
        }
    }

    fn event(&mut self, handle: usize) -> Answer<&mut Option<Instant>> {
        match self.resources.get_mut(&handle) {
            Some(Resource::Event(reached)) => Ok(reached),
            _ => Err(Refusal::Violation("bad event".to_owned())),
        }
    }

    fn graph(&self, handle: usize) -> Answer<Vec<Work>> {
        match self.resources.get(&handle) {
            Some(Resource::Graph(work)) => Ok(work.clone()),
            _ => Err(Refusal::Violation("bad graph".to_owned())),
        }
    }
}
