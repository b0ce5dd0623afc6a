//! A model's memory, and the way of its weights into it.

use std::cell::Cell;

use deltastep::{
    Arena, Builder, Capacity, Device, Dtype, Error, Format, Image, ImageErrorKind, Linear,
    MatrixData, MatrixShape, Model, ModelOptions, Node, Program,
};
use deltastep_image::layer::{self, Head, Port};
use deltastep_image::{Float, Layer, Layout, Role, Value};
use deltastep_reference::Rng;
use deltastep_tests::{POISON, Values, allocations, assert_same_bits, test_on};

use crate::image::{Failing, repair};
use crate::samples::{self, HEAD};
use crate::sketch::{Sketch, act, decode, start, tensor};

const ONE: ModelOptions = ModelOptions::new(Capacity::ONE);

/// A policy of one matrix, with more rows than the buffer holds and a last tile that is not full.
fn one_matrix(layout: Layout) -> Sketch {
    let mut sketch = Sketch { layouts: vec![layout], ..Sketch::default() };
    sketch.add("x", Layer::Input(Port { width: 256, dtype: Float::F32 }), &[]);
    sketch.then(Layer::Linear(layer::Linear { inputs: 256, outputs: 53, bias: false }));
    sketch.then(Layer::Output(Port { width: 53, dtype: Float::F32 }));
    sketch
}

/// The product with those rows in a program of its own, loaded whole.
fn product(device: &Device, rows: &[u8], layout: Layout, x: &[f32]) -> Vec<f32> {
    let (Layout::Float(float) | Layout::Affine { float, .. }) = layout else { unreachable!() };
    let dtype = [Dtype::F32, Dtype::Bf16, Dtype::F16][float as usize];
    let mut start = 0;
    let [values, scales, biases] = layout.row_parts_bytes(256).map(|len| {
        start += len as usize;
        let rows = rows.chunks(layout.row_bytes(256) as usize);
        rows.flat_map(|row| row[start - len as usize..start].to_vec()).collect::<Vec<_>>()
    });
    let codes: Vec<_> = values.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect();
    let [values, scales, biases] =
        [values, scales, biases].map(|it| Values::new(&decode(&it, float), dtype));
    let (format, data) = match layout {
        Layout::Affine { bits, group, .. } => (
            Format::affine(bits.into(), group.into(), dtype),
            MatrixData::affine(&codes[..], &scales, &biases),
        ),
        _ => (Format::Float(dtype), MatrixData::float(&values)),
    };

    let mut nodes = [Node::EMPTY; 4];
    let mut b = Builder::new(&mut nodes, Capacity::ONE);
    let (input, output) = (b.input("x", 256, Dtype::F32), b.output("y", 53, Dtype::F32));
    let matrix = b.matrix("w", MatrixShape::new(53, 256, format));
    b.linear(Linear::new(matrix), input, output);
    let (mut memory, mut y) = (vec![0; b.footprint().host_bytes], vec![POISON; 53]);
    let program = Program::new(device, &mut memory[..], &mut b, |load| load.matrix(matrix, data));
    program.unwrap().step(0, &[x.into()], &mut [(&mut y[..]).into()]).unwrap();
    y
}

fn a_matrix_in_pieces_equals_one_loaded_whole(device: &Device) {
    let wide_groups = [64, 128].map(|group| Layout::Affine { bits: 3, group, float: Float::Bf16 });
    for layout in samples::layouts().into_iter().chain(wide_groups) {
        let (bytes, mut memory) = (one_matrix(layout).bytes(), Vec::new());
        let (image, x) = (Image::open(&bytes[..]).unwrap(), [Rng::new(1).uniform(256, -1.0, 1.0)]);
        let y = act(&mut start(device, &mut memory, &image, ONE).unwrap(), &image, &x);
        let rows = tensor(&bytes, Value(1), Role::Weight).0;
        assert_same_bits(&y[0], &product(&Device::cpu(), rows, layout, &x[0]), layout);
    }
}

fn the_footprint_is_exact_at_any_alignment_and_set_up_does_not_allocate(device: &Device) {
    let bytes = samples::language().bytes();
    let image = Image::open(&bytes[..]).unwrap();
    let options =
        ModelOptions::new(Capacity::new(3, 2).with_tokens(2)).with_embeddings().with_hidden();
    let options = options.with_logits().with_mask();
    let footprint = image.footprint(options, &mut vec![0; image.planning_bytes()]).unwrap();
    let is_gpu = device.gpu().is_some();
    let needed = if is_gpu { footprint.cuda_host_bytes } else { footprint.host_bytes };
    let mut memory = vec![0xa5; needed + 3];
    for shift in 0..3 {
        let allocations = allocations::during(|| {
            let image = Image::open(&bytes[..]).unwrap();
            Model::new(device, &mut memory[shift..][..needed], &image, options).unwrap();
        });
        // The stand-in driver allocates.
        assert!(is_gpu || allocations == 0);
    }
    let planning = image.planning_bytes();
    for (lent, named) in [(needed - 1, needed), (planning, needed), (planning - 1, planning)] {
        let error = Model::new(device, &mut memory[..lent], &image, options).unwrap_err();
        let Error::ArenaTooSmall { needed_bytes, available_bytes, .. } = error else {
            panic!("{error}")
        };
        assert_eq!((needed_bytes, available_bytes), (named as u64, lent as u64));
    }
}

test_on!([cpu, stand_in, gpu]:
    a_matrix_in_pieces_equals_one_loaded_whole,
    the_footprint_is_exact_at_any_alignment_and_set_up_does_not_allocate,
);

#[test]
fn a_tied_table_is_stored_and_loaded_once() {
    let sizes = |tied, options| {
        let mut sketch = samples::language_model(&[], Head { vocabulary: 1024, tied, ..HEAD });
        sketch.layouts = vec![Layout::Float(Float::Bf16)];
        let bytes = sketch.bytes();
        let image = Image::open(&bytes[..]).unwrap();
        let footprint = image.footprint(options, &mut vec![0; image.planning_bytes()]).unwrap();
        [image.size_bytes(), footprint.weights_bytes].map(|bytes| bytes / (1024 * 32 * 2))
    };
    assert_eq!((sizes(true, ONE), sizes(false, ONE)), ([1, 1], [2, 2]));
    assert_eq!(sizes(false, ONE.with_hidden()), [2, 1]);
}

#[test]
fn an_arena_is_taken_while_its_model_lives_and_free_after_a_failure() {
    static ARENA: Arena<{ 1 << 18 }> = Arena::new();
    let (bytes, cpu) = (samples::policy().bytes(), Device::cpu());
    let image = Image::open(&bytes[..]).unwrap();
    let too_many = ModelOptions::new(Capacity::new(1 << 16, 1));
    assert!(Model::new(&cpu, ARENA.take().unwrap(), &image, too_many).is_err());
    let model = Model::new(&cpu, ARENA.take().unwrap(), &image, ONE).unwrap();
    assert_eq!(ARENA.take().unwrap_err(), Error::ArenaTaken);
    assert_eq!(model.identity(), image.identity());
    drop(model);
    assert!(ARENA.take().is_ok());
}

#[test]
fn a_weight_that_is_not_finite_is_named_by_its_place_in_the_whole_matrix() {
    let sound = one_matrix(Layout::Float(Float::F32)).bytes();
    let (mut bytes, index) = (sound.clone(), 50 * 256 + 7);
    bytes[128 + 4 * index..][..4].copy_from_slice(&f32::NAN.to_le_bytes());
    repair(&mut bytes, &sound);
    let error =
        start(&Device::cpu(), &mut Vec::new(), &Image::open(&bytes[..]).unwrap(), ONE).unwrap_err();
    assert_eq!(error.to_string(), format!("element {index} of `linear.weight` is not finite"));
}

#[test]
fn a_reader_that_fails_during_set_up_is_reported() {
    let (bytes, reads_left) = (&samples::policy().bytes()[..], &Cell::new(usize::MAX));
    let (image, cpu) = (Image::open(Failing { bytes, reads_left }).unwrap(), Device::cpu());
    let fails = |&reads: &usize| {
        reads_left.set(reads);
        match start(&cpu, &mut Vec::new(), &image, ONE) {
            Ok(_) => false,
            Err(Error::Image(error)) if matches!(error.kind(), ImageErrorKind::Read(_)) => true,
            Err(error) => panic!("{error}"),
        }
    };
    assert!((0..).take_while(fails).count() > 20);
}

#[test]
fn opening_needs_little_stack() {
    let bytes = samples::language().bytes();
    let thread = std::thread::Builder::new().stack_size(32 << 10).spawn(move || {
        let image = Image::open(&bytes[..]).unwrap();
        image.footprint(ONE, &mut vec![0; image.planning_bytes()]).is_ok()
    });
    assert!(thread.unwrap().join().unwrap());
}
