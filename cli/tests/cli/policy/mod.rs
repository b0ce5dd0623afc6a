//! Policies, from a layer list to the self-test. `tests/fixtures/policies/make.py` made the
//! weights and the rollouts, with PyTorch, transformers and FLA.

mod bad_list;
mod bad_rollout;
mod check;
mod manual;

use std::collections::BTreeMap;
use std::fs;

use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use tempfile::TempDir;

use crate::run::{Run, run_in};

/// A layer list, its weights and its rollout.
struct Fixture {
    name: &'static str,
    list: &'static str,
    weights: &'static [u8],
    rollout: &'static [u8],
}

macro_rules! fixture {
    ($name:literal) => {
        fixture!(concat!("../../../../tests/fixtures/policies/", $name), $name)
    };
    ($stem:expr, $name:literal) => {
        Fixture {
            name: $name,
            list: include_str!(concat!($stem, ".json")),
            weights: include_bytes!(concat!($stem, ".safetensors")),
            rollout: include_bytes!(concat!($stem, ".rollout.safetensors")),
        }
    };
}

const SMALL: Fixture = fixture!("small");
const FLA: Fixture = fixture!("fla");
const TRANSFORMERS: Fixture = fixture!("transformers");

/// f32 tensors by name, each with its shape.
type Floats = BTreeMap<String, (Vec<usize>, Vec<f32>)>;

/// A folder with `list.json`, its weights and `rollout`, in which commands run on the CPU.
struct Desk(TempDir);

impl Desk {
    fn new(fixture: &Fixture) -> Self {
        let desk = Self(TempDir::new().unwrap());
        desk.write("list.json", fixture.list);
        desk.write(&format!("{}.safetensors", fixture.name), fixture.weights);
        desk.write("rollout", fixture.rollout);
        desk
    }

    /// With other words at the first place where the list has `old`.
    #[track_caller]
    fn edited(fixture: &Fixture, old: &str, new: &str) -> Self {
        assert!(fixture.list.contains(old), "no {old:?} in {}", fixture.name);
        let desk = Self::new(fixture);
        desk.write("list.json", fixture.list.replacen(old, new, 1));
        desk
    }

    fn run(&self, args: &str) -> Run {
        run_in(&self.0, &format!("--device cpu {args}"))
    }

    /// Packs the list into `image`, with a check.
    fn check(&self, more_args: &str) -> Run {
        self.run(&format!("pack list.json -o image --check rollout {more_args}"))
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }

    fn read(&self, name: &str) -> Option<Vec<u8>> {
        fs::read(self.0.path().join(name)).ok()
    }

    fn floats(&self, name: &str) -> Floats {
        let bytes = self.read(name).unwrap();
        let tensors = SafeTensors::deserialize(&bytes).unwrap().tensors().into_iter();
        let floats = tensors.map(|(name, view)| {
            assert_eq!(view.dtype(), Dtype::F32, "{name}");
            let values = view.data().as_chunks().0.iter().map(|&it| f32::from_le_bytes(it));
            (name, (view.shape().to_vec(), values.collect()))
        });
        floats.collect()
    }

    fn change_rollout(&self, change: impl FnOnce(&mut Floats)) {
        let mut tensors = self.floats("rollout");
        change(&mut tensors);
        let bytes =
            |(_, values): &(_, Vec<f32>)| values.iter().flat_map(|it| it.to_le_bytes()).collect();
        let data: Vec<Vec<u8>> = tensors.values().map(bytes).collect();
        let views = tensors.iter().zip(&data).map(|((name, (shape, _)), data)| {
            (name, TensorView::new(Dtype::F32, shape.clone(), data).unwrap())
        });
        self.write("rollout", safetensors::serialize(views, None).unwrap());
    }
}

/// The outputs that a check has marked with `verdict`.
fn marked<'r>(run: &'r Run, verdict: &str) -> Vec<&'r str> {
    let lines = run.stdout.lines().filter_map(|line| line.strip_prefix(verdict));
    lines.map(|line| line.trim().split_once(':').unwrap().0).collect()
}
