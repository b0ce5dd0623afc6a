//! `selftest`.

use std::collections::HashSet;

use crate::run::{Run, run};

/// The digest of each row that passed. Those of the fast mode have none.
fn digests(run: &Run) -> Vec<&str> {
    let rows = run.stdout.lines().filter(|line| line.starts_with("ok "));
    rows.map(|row| row.split_whitespace().nth(2).unwrap()).filter(|&it| it != "-").collect()
}

#[test]
fn every_row_passes_on_the_cpu_with_a_digest_of_its_own() {
    let run = run("selftest --device cpu").exits(0);
    let distinct: HashSet<_> = digests(&run).into_iter().collect();
    assert_eq!(run.field("device"), "cpu");
    assert!(distinct.len() >= 20);
    assert!(
        run.stdout.ends_with(&format!("all {} cases match the f64 reference\n", distinct.len()))
    );
}

#[test]
fn every_row_has_the_same_digest_on_one_thread_and_on_several() {
    let [one, five] = [1, 5].map(|n| run(&format!("selftest --device cpu --threads {n}")).exits(0));
    assert_eq!(digests(&one), digests(&five));
}

#[test]
#[ignore = "needs a GPU"]
fn every_row_passes_on_the_gpu_with_the_digest_of_the_cpu() {
    let gpu = run("selftest --device cuda").exits(0);
    assert!(gpu.field("device").starts_with("cuda:0"));
    assert!(gpu.stdout.contains("cases of the fast mode are within 1e-2 of the exact mode\n"));
    assert!(gpu.stdout.ends_with("and the CPU's bits\n"));
    assert_eq!(digests(&gpu), digests(&run("selftest --device cpu")));
}
