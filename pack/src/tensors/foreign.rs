//! Formats that we know and do not read, with what to do about each.

use std::io::Read;
use std::path::Path;

/// Enough of a file's start for [`by_contents`].
pub(crate) const SIGNATURE_BYTES: u64 = 32;

const GGUF: &str = "GGUF files are not read; pack the safetensors checkpoint that this one was made \
                    from, and quantise it with --bits";
const PICKLE: &str = "pickle files are not read, since they can run code; convert the weights to \
                      safetensors with `save_pretrained` or `safetensors.torch.save_file`";
const POINTER: &str = "this is a Git LFS pointer and not the file itself; run `git lfs pull`";

/// What to say of a file that starts with these bytes.
pub(crate) fn by_contents(start: &[u8]) -> Option<&'static str> {
    match start {
        [b'G', b'G', b'U', b'F', ..] => Some(GGUF),
        // PyTorch zips its pickles; older versions wrote them bare.
        [b'P', b'K', 3, 4, ..] | [0x80, 2..=5, ..] => Some(PICKLE),
        _ => start.starts_with(b"version https://git-lfs").then_some(POINTER),
    }
}

/// What to say of a file with this name.
pub(crate) fn by_name(path: &Path) -> Option<&'static str> {
    match &*path.extension()?.to_str()?.to_ascii_lowercase() {
        "gguf" => Some(GGUF),
        "bin" | "pt" | "pth" | "ckpt" | "pkl" | "pickle" => Some(PICKLE),
        _ => None,
    }
}

/// What to say of a file, by its contents or else its name.
pub fn identify(path: &Path) -> Option<&'static str> {
    let mut start = Vec::new();
    let (file, _) = super::file::open(path).ok()?;
    file.take(SIGNATURE_BYTES).read_to_end(&mut start).ok()?;
    by_contents(&start).or_else(|| by_name(path))
}

/// What to say of weights that another method has quantised.
pub(crate) fn quantised(method: &str) -> String {
    format!(
        "{method} checkpoints are not read; pack the f32, bf16 or f16 original, and quantise it \
         with --bits"
    )
}
