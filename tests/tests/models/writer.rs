//! Writing an image.

use std::io::Cursor;
use std::num::NonZeroUsize;
use std::ops::Range;

use deltastep_image::layer::{Experts, Linear, Port, Row};
use deltastep_image::{About, Float, Image, Layer, Layout, Role, Value, WriteError, Writer};

use crate::samples::{self, FRAME};

const F32: Layout = Layout::Float(Float::F32);
const PORT: Port = Port { width: FRAME.hidden, dtype: Float::F32 };
const LINEAR: Layer =
    Layer::Linear(Linear { inputs: PORT.width, outputs: PORT.width, bias: false });

type InMemory<'m> = Writer<&'m mut Cursor<Vec<u8>>>;

/// A policy of one layer, whose tensors `fill` writes.
fn written(
    layer: Layer,
    fill: impl FnOnce(&mut InMemory) -> Result<(), WriteError>,
) -> Result<Vec<u8>, WriteError> {
    let mut file = Cursor::new(Vec::new());
    let mut writer = Writer::new(&mut file, About::default())?;
    let x = writer.layer("x", Layer::Input(PORT), &[])?;
    let y = writer.layer("middle", layer, &[x])?;
    fill(&mut writer)?;
    writer.layer("y", Layer::Output(PORT), &[y])?;
    writer.finish()?;
    Ok(file.into_inner())
}

/// Rows that tell their numbers.
fn number_rows(rows: Range<u64>, bytes: &mut [u8]) {
    let row_bytes = bytes.len() / rows.clone().count();
    for (row, bytes) in rows.zip(bytes.chunks_mut(row_bytes)) {
        bytes[..4].copy_from_slice(&(row as u32).to_le_bytes());
    }
}

#[test]
fn what_was_written_is_read_back() {
    for sketch in [samples::language(), samples::policy()] {
        let bytes = sketch.bytes();
        let image = Image::open(&bytes[..], &mut [0; 7]).unwrap();
        assert_eq!(*image.about(), sketch.about);
        let records = image.records().map(Result::unwrap);
        let read: Vec<_> =
            records.map(|it| (it.name.to_string(), it.layer, it.inputs.to_vec())).collect();
        assert_eq!(read, sketch.records);
        let mut tensors = image.records().flat_map(|record| record.unwrap().tensors);
        assert!(tensors.all(|tensor| tensor.offset % 64 == 0));
    }
}

#[test]
fn the_bytes_do_not_depend_on_pieces_or_threads() {
    let layer =
        Layer::Experts(Experts { frame: FRAME, experts: 3, width: 2500, ..Default::default() });
    let in_pieces = written(layer, |writer| {
        layer.needs().try_for_each(|need| {
            let tensor = writer.begin_tensor(need.role, F32)?;
            let mut bytes = vec![0; tensor.bytes() as usize];
            number_rows(0..need.shape.all_rows(), &mut bytes);
            bytes.chunks(1001).try_for_each(|piece| writer.write(piece))
        })
    });
    for threads in [1, 2, 7].map(|threads| NonZeroUsize::new(threads).unwrap()) {
        let in_parallel = written(layer, |writer| {
            layer.needs().try_for_each(|need| {
                let (each, mut next) = (u64::from(need.shape.rows), 0);
                let make = |rows: Range<u64>, bytes: &mut [u8]| {
                    assert_eq!(rows.start / each, (rows.end - 1) / each, "rows of two experts");
                    number_rows(rows.clone(), bytes);
                    Ok(rows)
                };
                let take = |rows: Range<u64>| {
                    assert_eq!(std::mem::replace(&mut next, rows.end), rows.start)
                };
                writer.tensor_in_parallel(need.role, F32, threads, make, take)
            })
        });
        assert!(in_parallel.unwrap() == *in_pieces.as_ref().unwrap());
    }
}

#[test]
fn the_first_error_of_any_thread_ends_a_tensor() {
    let layer = Layer::Linear(Linear { inputs: PORT.width, outputs: 1 << 20, bias: false });
    let error = written(layer, |writer| {
        let make = |rows: Range<u64>, _: &mut [u8]| match rows.start {
            ..5000 => Ok(()),
            start => Err(std::io::Error::other(format!("row {start}")).into()),
        };
        writer.tensor_in_parallel(Role::Weight, F32, NonZeroUsize::new(3).unwrap(), make, drop)
    });
    assert!(error.unwrap_err().to_string().ends_with("row 6144"));
}

#[test]
fn it_refuses_what_a_reader_would() {
    let weight = &[0; 4 * 32 * 32];
    let whole = |writer: &mut InMemory| writer.tensor(Role::Weight, F32, weight);
    let after = |layer, inputs: &'static [Value]| {
        written(LINEAR, |writer| {
            whole(writer).and_then(|()| writer.layer("next", layer, inputs).map(drop))
        })
    };
    for (outcome, reason) in [
        (written(LINEAR, |_| Ok(())), "`middle`: the tensor `weight` is missing"),
        (written(LINEAR, |it| whole(it).and_then(|()| whole(it))), "`weight` is repeated"),
        (written(LINEAR, |it| it.tensor(Role::Bias, F32, &[0; 128])), "do not call for it"),
        (written(LINEAR, |it| it.tensor(Role::Weight, F32, &weight[1..])), "wrong number of bytes"),
        (written(LINEAR, |it| it.tensor(Role::Weight, Layout::Bytes, weight)), "cannot be stored"),
        (written(LINEAR, |it| it.write(weight)), "outside a tensor"),
        (after(Layer::Add(Row { width: 32 }), &[Value(0)]), "the wrong number of values"),
        (after(Layer::Join(Row { width: 33 }), &[Value(0)]), "takes 33 elements, but is given 32"),
        (after(Layer::Join(Row { width: 32 }), &[Value(2)]), "no earlier record gives"),
        (after(Layer::Input(Port { width: 1 << 31, ..PORT }), &[]), "the setting `width`"),
        (after(Layer::Head(samples::HEAD), &[Value(0)]), "one head follows an embedding"),
    ] {
        let message = outcome.map(drop).unwrap_err().to_string();
        assert!(message.contains(reason), "{message}");
    }
}

#[test]
fn an_unfinished_file_is_no_image() {
    let mut file = Cursor::new(Vec::new());
    Writer::new(&mut file, About::default()).unwrap().attach("notes", b"text").unwrap();
    let opened = Image::open(&file.get_ref()[..], &mut [0; 64]);
    assert_eq!(opened.unwrap_err(), deltastep_image::Error::NotAnImage);
}
