//! What all commands share: the choice of device, the grammar and the standard streams.

use std::io;

use crate::case_file::{GDN, folder_with};
use crate::run::{Run, command, run, run_in, run_without_gpu};

const QUICK: &str = "--heads 1 --head-dim 8 --steps 1";

#[test]
fn the_device_may_stand_before_or_after_the_command() {
    for args in ["--device cpu latency", "latency --device cpu", "--device cpu"] {
        let run = run(&format!("{args} {QUICK}")).exits(0);
        assert_eq!((run.field("device"), run.stderr.as_str()), ("cpu", ""));
    }
}

#[test]
fn auto_falls_back_to_the_cpu_and_says_why() {
    let run = run_without_gpu(QUICK).exits(0).says("running on the CPU: ");
    assert_eq!(run.field("device"), "cpu");
}

#[test]
#[ignore = "needs a GPU"]
fn auto_takes_the_gpu() {
    let run = run(QUICK).exits(0);
    assert!(run.field("device").starts_with("cuda:0"));
    assert_eq!(run.stderr, "");
}

#[test]
fn cuda_never_falls_back() {
    assert_eq!(run_without_gpu("--device cuda").refuses("cannot use cuda:0").stdout, "");
    let folder = folder_with(GDN);
    for command in ["latency", "replay case", "selftest", "doctor"] {
        // The ordinal would wrap to 0 in the driver's 32 bits.
        let run = run_in(&folder, &format!("{command} --device cuda:4294967296"));
        assert_eq!(run.refuses("cannot use cuda:4294967296").stdout, "");
    }
}

#[test]
fn an_unknown_device_gets_the_list_of_choices() {
    run("--device gpu").exits(2).says("auto, cpu, cuda or cuda:N");
}

#[test]
fn an_option_in_front_of_its_command_is_refused_and_not_dropped() {
    run("--steps 5 latency").exits(2).says("--steps");
    run("--json doctor").exits(2).says("--json");
}

#[test]
fn closed_pipes_do_not_change_the_exit_status() {
    let folder = folder_with(GDN);
    let runs = [
        (QUICK, 0),
        ("--help", 0),
        ("doctor --json", 0),
        ("replay case --tolerance 0", 1),
        ("replay absent", 2),
    ];
    for (args, status) in runs {
        let (reader, writer) = io::pipe().unwrap();
        drop(reader);
        Run::of(
            command(args).current_dir(&folder).stdout(writer.try_clone().unwrap()).stderr(writer),
        )
        .exits(status);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn results_that_cannot_be_written_are_an_error() {
    let full_disk = std::fs::File::options().write(true).open("/dev/full").unwrap();
    Run::of(command("doctor --device cpu").stdout(full_disk)).refuses("cannot write the results");
}
