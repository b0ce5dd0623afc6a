//! Puts the checksums of a changed snapshot or recording right. It follows `docs/formats.md`, and shares
//! no code with the library.

const ODD: u64 = 0x9e37_79b9_7f4a_7c15;

/// Zero past the end.
fn word(bytes: &[u8], at: usize) -> u64 {
    bytes.get(at..).and_then(|rest| rest.first_chunk()).map_or(0, |word| u64::from_le_bytes(*word))
}

fn scramble(mut word: u64) -> u64 {
    word = (word ^ word >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    word = (word ^ word >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    word ^ word >> 31
}

fn digest(seed: u64, bytes: &[u8]) -> u64 {
    let mut padded = bytes.to_vec();
    padded.resize(bytes.len() / 64 * 64 + 64, 0);
    let lane = |lane: usize| {
        let words = (8 * lane..padded.len()).step_by(64).map(|at| word(&padded, at));
        words.fold(ODD, |so_far, word| (so_far ^ word).wrapping_mul(ODD).rotate_left(32))
    };
    (0..8).map(lane).fold(seed ^ bytes.len() as u64, |so_far, lane| scramble(so_far ^ lane))
}

fn put_crc(bytes: &mut [u8], end: u64) {
    if let Some(checked) = bytes.get(16..end as usize) {
        let crc = crc32fast::hash(checked);
        bytes[12..16].copy_from_slice(&crc.to_le_bytes());
    }
}

pub fn mend_snapshot(bytes: &mut [u8]) {
    put_crc(bytes, word(bytes, 16));
}

/// Where an event lies in a recording.
#[derive(Clone, Copy)]
pub struct Place {
    pub start: usize,
    payload_bytes: usize,
    seed: u64,
}

impl Place {
    pub fn payload_end(self) -> usize {
        self.start + 24 + self.payload_bytes
    }
}

/// Where each half starts.
pub fn halves(bytes: &[u8]) -> [usize; 2] {
    let [origin_bytes, half_bytes] = [64, 72].map(|at| word(bytes, at) as u32 as usize);
    [0, 1].map(|half| 88 + origin_bytes.next_multiple_of(8) + half * half_bytes)
}

/// As many as lie within the bytes.
pub fn events(bytes: &[u8]) -> Vec<Place> {
    let mut places = Vec::new();
    for half in halves(bytes) {
        let (first, mut offset) = (half + word(bytes, 80) as u32 as usize, 0);
        while offset < (word(bytes, half + 32) >> 24) as usize {
            let (start, seed) = (first + offset, scramble(word(bytes, half) >> 24) ^ offset as u64);
            let place =
                Place { start, payload_bytes: word(bytes, start + 16) as u32 as usize, seed };
            if place.payload_end() > bytes.len() {
                break;
            }
            places.push(place);
            offset += 24 + place.payload_bytes.next_multiple_of(8);
        }
    }
    places
}

pub fn mend_recording(bytes: &mut [u8]) {
    put_crc(bytes, word(bytes, 64).saturating_add(88));
    for half in
        halves(bytes).into_iter().filter(|half| half + 40 <= bytes.len()).collect::<Vec<_>>()
    {
        for at in (half..half + 40).step_by(8) {
            let value = word(bytes, at) >> 24;
            bytes[at..at + 8].copy_from_slice(&(value << 24 | scramble(value) >> 40).to_le_bytes());
        }
        mend_snapshot(&mut bytes[half + 40..]);
    }
    for place in events(bytes) {
        let checksum = digest(place.seed, &bytes[place.start + 8..place.payload_end()]);
        bytes[place.start..][..8].copy_from_slice(&checksum.to_le_bytes());
    }
}

pub fn set_arithmetic(bytes: &mut [u8], version: u32) {
    bytes[16..20].copy_from_slice(&version.to_le_bytes());
    mend_recording(bytes);
}
