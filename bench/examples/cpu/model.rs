//! Greedy decoding from a context, beside a read of as many bytes by the same threads.

use std::fs::File;
use std::hint::black_box;
use std::sync::atomic::{AtomicUsize, Ordering};

use deltastep::{Capacity, Device, Feed, Image, Model, ModelOptions, Results, Threads};

use crate::pool::Pool;
use crate::{Devices, Result, bits_of, take_turns, time_each};

/// The plain bodies take up to a second for each.
const CHECKED_TOKENS: [u32; 2] = [1, 2];

const READS_IN_A_TURN: usize = 8;

pub fn serve(
    devices: &Devices,
    path: &str,
    threads: usize,
    context: usize,
    tokens: usize,
) -> Result<()> {
    let image = Image::open_with(File::open(path)?, &mut vec![0; 1 << 20])?;
    let (pool, mut arena) = (Pool::new(threads), Vec::new());
    let capacity = Capacity::ONE.with_threads(pool.count()).with_profiler();
    let options =
        ModelOptions::new(capacity).with_context(context + tokens.max(CHECKED_TOKENS.len()));
    let setting = Setting { image: &image, pool: &pool };
    if setting.first_logits(&devices.timed, options)?
        != setting.first_logits(&devices.plain, options)?
    {
        return Err("the logits differ from those of the plain bodies".into());
    }

    let options = options.with_sampling();
    let (mut model, mut token) = (setting.start(&devices.timed, options, &mut arena)?, [1]);
    let mut decode = |model: &mut Model| {
        let last = token;
        Ok(model.decode(0, Feed::tokens(&last), Results::new().with_tokens(&mut token))?)
    };
    (0..context).try_for_each(|_| decode(&mut model))?;
    let mut snapshot = vec![0; setting.footprint(options)?.snapshot_bytes];
    let snapshot_bytes = model.snapshot(0, &mut snapshot)?;

    let mut bytes = 0;
    model.set_profiling(true)?;
    decode(&mut model)?;
    model.profile(|op| bytes += if op.is_limit { 0 } else { op.bytes })?;
    model.set_profiling(false)?;

    let words = Vec::from_iter(0..bytes / 8);
    take_turns(devices, bytes, || {
        model.restore(0, &snapshot[..snapshot_bytes])?;
        let ours = time_each(tokens, || decode(&mut model))?;
        let reads = time_each(READS_IN_A_TURN, || {
            read(&pool, &words);
            Ok(())
        })?;
        Ok([ours, reads])
    })
}

struct Setting<'s> {
    image: &'s Image<File>,
    pool: &'s Pool,
}

impl<'s> Setting<'s> {
    fn footprint(&self, options: ModelOptions) -> Result<deltastep::Footprint> {
        Ok(self.image.footprint(options, &mut vec![0; self.image.planning_bytes()])?)
    }

    fn start(
        &self,
        device: &'s Device,
        options: ModelOptions,
        arena: &'s mut Vec<u8>,
    ) -> Result<Model<'s>> {
        *arena = vec![0; self.footprint(options)?.host_bytes];
        let mut model = Model::new(device, &mut arena[..], self.image, options)?;
        model.set_threads(Some(self.pool));
        Ok(model)
    }

    fn first_logits(&self, device: &Device, options: ModelOptions) -> Result<Vec<u32>> {
        let (vocabulary, mut arena) =
            (self.image.vocabulary().ok_or("the image is no language model")?, Vec::new());
        let mut model = self.start(device, options.with_logits(), &mut arena)?;
        let mut logits = vec![f32::NAN; CHECKED_TOKENS.len() * vocabulary];
        for (token, logits) in CHECKED_TOKENS.into_iter().zip(logits.chunks_mut(vocabulary)) {
            model.decode(0, Feed::tokens(&[token]), Results::new().with_logits(logits))?;
        }
        Ok(bits_of(&logits))
    }
}

/// Reads every word. A thread follows several streams at once, since one alone leaves the memory idle
/// at the end of each page.
fn read(pool: &Pool, words: &[u64]) {
    const STREAMS: usize = 4;
    const LINE_WORDS: usize = 8;
    const STREAM_LINES: usize = 4 << 10;

    let pieces =
        words.as_chunks::<LINE_WORDS>().0.as_chunks::<STREAM_LINES>().0.as_chunks::<STREAMS>().0;
    let next = AtomicUsize::new(0);
    pool.run(&|| {
        while let Some(streams) = pieces.get(next.fetch_add(1, Ordering::Relaxed)) {
            let mut sums = [0; LINE_WORDS];
            for line in
                (0..STREAM_LINES).flat_map(|line| streams.iter().map(move |stream| &stream[line]))
            {
                sums = std::array::from_fn(|i| sums[i] ^ line[i]);
            }
            black_box(sums);
        }
    });
}
