//! A policy is replaced while the loop runs, as `docs/deployment.md` tells it.

use std::sync::mpsc;
use std::{fs, mem, thread};

use cartpole::{ARENA_BYTES, Controller, IMAGE, Plant};
use deltastep::{Device, Error, Image, Residence};
use deltastep_pack::{Options, OutputFile, Policy};
use deltastep_tests::test_on;

use crate::at_leisure;

test_on!([cpu, stand_in, gpu]: a_new_policy_is_checked_beside_the_old_takes_over_and_is_rolled_back);

/// The same weights and rollout, packed in another way.
fn repacked(options: &Options) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    let path = |name| folder.path().join(name);
    fs::write(path("policy.json"), include_bytes!("../../policy/policy.json")).unwrap();
    fs::write(path("model.safetensors"), include_bytes!("../../policy/model.safetensors")).unwrap();
    let image = Image::open(IMAGE).unwrap();
    let mut rollout = vec![0; image.attachment_bytes("rollout").unwrap().unwrap()];
    image.read_attachment("rollout", 0, &mut rollout).unwrap();

    let mut policy = Policy::find(folder.path()).unwrap().unwrap();
    policy.embed_rollout(&Vec::from_iter(
        rollout.as_chunks().0.iter().map(|&it| f32::from_le_bytes(it)),
    ));
    let output = OutputFile::new(path("image")).unwrap();
    policy.draft(&output, options, |_| ()).unwrap().0.commit().unwrap();
    fs::read(path("image")).unwrap()
}

/// One period. The standby sees every reading, so that its memory is warm whenever it takes over.
fn period(plant: &mut Plant, active: &mut Controller<'_>, standby: Option<&mut Controller<'_>>) {
    let force_n = active.act(plant.positions(), at_leisure(&mut ())).unwrap().unwrap();
    if let Some(standby) = standby {
        standby.act(plant.positions(), at_leisure(&mut ())).unwrap();
    }
    plant.advance(force_n);
    assert!(!plant.has_fallen());
}

fn a_new_policy_is_checked_beside_the_old_takes_over_and_is_rolled_back(device: &Device) {
    let (good, coarse) =
        (repacked(&Options::new().with_label("2")), repacked(&Options::new().with_bits(2)));
    let [mut first_arena, mut second_arena] = [(); 2].map(|()| vec![0; ARENA_BYTES]);
    let mut active = Controller::new(device, &mut first_arena[..], IMAGE).unwrap();
    let can_reside = device.gpu().is_some_and(|gpu| gpu.mapped_memory);
    // The loader's calls to the driver wait for the kernel to leave, so its life is short.
    let residence = can_reside.then(|| Residence::new().with_lifetime_us(5000));
    active.model.set_resident(residence).unwrap();
    let (mut plant, old) = (Plant::new(), active.model.identity());

    let mut standby = thread::scope(|scope| {
        let (arena, good, coarse) = (&mut second_arena[..], &good[..], &coarse[..]);
        // Each load follows a period, and has more beside it.
        let (stepped, has_stepped) = mpsc::sync_channel(0);
        let loader = scope.spawn(move || {
            has_stepped.recv().unwrap();
            let cut_off = Controller::new(device, &mut *arena, &good[..good.len() - 1]).map(drop);
            assert!(matches!(cut_off, Err(Error::Image(_))), "{cut_off:?}");
            has_stepped.recv().unwrap();
            let wrong = Controller::new(device, &mut *arena, coarse).map(drop);
            assert!(matches!(wrong, Err(Error::RolloutMismatch { .. })), "{wrong:?}");
            has_stepped.recv().unwrap();
            Controller::new(device, arena, good).unwrap()
        });
        while !loader.is_finished() {
            period(&mut plant, &mut active, None);
            let _ = stepped.try_send(());
        }
        loader.join().unwrap()
    });

    // The switch, and then the way back.
    for identity in [Image::open(&good[..]).unwrap().identity(), old] {
        (0..100).for_each(|_| period(&mut plant, &mut active, Some(&mut standby)));
        assert_ne!(active.model.identity(), identity);
        mem::swap(&mut active, &mut standby);
        assert_eq!(active.model.identity(), identity);
    }
    drop(standby);
    (0..300).for_each(|_| period(&mut plant, &mut active, None));
}
