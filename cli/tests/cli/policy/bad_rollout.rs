//! Files of sequences that do not fit the policy.

use super::{Desk, Floats, SMALL};

#[test]
fn pack_and_run_name_what_is_wrong_with_a_tensor() {
    fn force(tensors: &mut Floats) -> &mut (Vec<usize>, Vec<f32>) {
        tensors.get_mut("force").unwrap()
    }
    let cases: [(fn(&mut Floats), _); 5] = [
        (|it| drop(it.remove("force")), "is missing; the file has: phase, pose"),
        (|it| force(it).0 = vec![2, 3, 20], "has shape [2, 3, 20], but must be [steps, 3] or"),
        (|it| force(it).0 = vec![20, 2, 3], "has [20, 2] steps, but `pose` has [2, 20]"),
        (|it| *force(it) = (vec![0, 3], Vec::new()), "not empty"),
        (|it| force(it).1[3 * 25] = f32::NAN, "is NaN at sequence 1, step 5"),
    ];
    let desk = Desk::new(&SMALL);
    desk.run("pack list.json -o packed").exits(0);
    for (change, message) in cases {
        desk.write("rollout", SMALL.rollout);
        desk.change_rollout(change);
        for run in [desk.check(""), desk.run("run packed --inputs rollout --outputs out")] {
            run.refuses("rollout: tensor `force`").says(message);
        }
        assert_eq!((desk.read("image"), desk.read("out")), (None, None));
    }
}

#[test]
fn a_check_needs_every_output_but_a_run_needs_none() {
    let desk = Desk::new(&SMALL);
    desk.check("").exits(0);
    desk.change_rollout(|tensors| drop(tensors.remove("value")));
    desk.check("").refuses("tensor `value`");
    desk.run("run image --inputs rollout --outputs out").exits(0);
    desk.run("run image --inputs rollout --outputs out --prefill-mode fast")
        .exits(0)
        .says("exact mode");
}

#[test]
fn a_step_that_overflows_is_named_and_nothing_is_written() {
    let desk = Desk::new(&SMALL);
    desk.check("").exits(0);
    desk.change_rollout(|tensors| tensors.get_mut("pose").unwrap().1[5 * 3..5 * 4].fill(f32::MAX));
    desk.run("run image --inputs rollout --outputs out").exits(1).says("sequence 0, step 3: ");
    assert_eq!(desk.read("out"), None);
}

#[test]
fn options_that_do_not_fit_are_refused() {
    let desk = Desk::new(&SMALL);
    desk.check("").exits(0);
    for (args, message) in [
        ("pack list.json -o image --tolerance 0.1", "--check"),
        ("pack list.json -o image --check rollout --tolerance 0", "above 0"),
        ("pack . -o image --check rollout", "only a policy"),
        ("run image --inputs rollout", "--outputs"),
        ("run image --inputs rollout --outputs rollout", "it is the input"),
        ("run image --inputs rollout --outputs image", "it is the input"),
        ("run image --inputs rollout --outputs out --seed 1", "--seed"),
        ("run image --tokens 1", "--inputs"),
    ] {
        desk.run(args).exits(2).says(message);
    }
}
