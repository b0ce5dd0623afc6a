//! A recorder in a mapped file survives its process.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use deltastep::{Event, Recording};
use deltastep_reference::Rng;
use deltastep_tests::Level;
use memmap2::MmapMut;

use crate::recorder;

const NAME: &str = "killed::whenever_the_process_is_killed_its_file_replays";
const PATH: &str = "DELTASTEP_TEST_RECORDING";

/// Records, with a ring so small that it is turning much of the time, until it is killed.
fn be_the_child(file: &File) {
    file.set_len(Level::Step.on_cpu().footprint.recording_bytes(3) as u64).unwrap();
    // SAFETY: nothing else has the file until this process is gone.
    let mut ring = unsafe { MmapMut::map_mut(file) }.unwrap();
    let (mut subject, rng, start) = (Level::Step.on_cpu(), &mut Rng::new(1), Instant::now());
    subject.record(0, &mut ring).unwrap();
    subject.run(0, 0..20);
    println!("recording");
    while start.elapsed().as_secs() < 30 {
        recorder::live(&mut subject, Level::Step, rng);
    }
}

#[test]
fn whenever_the_process_is_killed_its_file_replays() {
    if let Some(path) = env::var_os(PATH) {
        return be_the_child(&File::options().read(true).write(true).open(path).unwrap());
    }
    for pause_us in (0..40).map(|round| 137 * round) {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(["--exact", "--nocapture", NAME]).env(PATH, file.path());
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        assert!(lines.any(|line| line.unwrap().ends_with("recording")));
        thread::sleep(Duration::from_micros(pause_us));
        child.kill().unwrap();
        assert_eq!(child.wait().unwrap().code(), None);

        let dump = fs::read(file.path()).unwrap();
        let has_snapshot = |event| matches!(event, Event::Snapshot { bytes: Some(_), .. });
        assert!(Recording::open(&dump).unwrap().events().any(has_snapshot));
        let replay = Level::Step.on_cpu().replay(&dump).unwrap();
        assert!(replay.steps > 0 && replay.first_difference.is_none(), "{replay:?}");
    }
}
