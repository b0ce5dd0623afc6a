//! `deltastep latency`: checks the results of the KDA step or of an image's model, then times it.
//!
//! - `step` and `model` set the work up and check it, and `load` competes with it.
//! - `measure` runs the test of `deltastep_latency` on it, and `prompt` times a prefill.
//! - `report` prints the results, and `page` and `plots` write them as HTML.

mod load;
mod measure;
mod model;
mod options;
mod page;
mod plots;
mod prompt;
mod report;
mod step;

use deltastep_pack::OutputFile;
pub use options::{Args, Options};

use crate::device::Choice;
use crate::failure::Failure;
use crate::{doctor, images};

/// Runs the command.
pub fn run(choice: Choice, args: &Args) -> Result<(), Failure> {
    // All that can be refused comes before a test that may take hours.
    let options = &args.options;
    doctor::check_root(&options.root)?;
    options.test().check().map_err(|refusal| Failure::Input(refusal.to_string()))?;
    let load_image = options.load_image.as_ref();
    load_image.map(|path| images::open(path)).transpose()?;
    let page = options.report.as_ref().map(OutputFile::new).transpose()?;
    if let Some(page) = &page {
        args.image.iter().chain(load_image).try_for_each(|image| page.spare(image))?;
    }

    let report = match &args.image {
        Some(path) => model::run(choice, path, args),
        None => step::run(choice, options),
    }?;
    // Should one of the two fail, the other still has the results.
    let written = page.map_or(Ok(()), |page| Ok(page.write(page::render(&report)?.as_bytes())?));
    report.print().and(written)?;
    report.verdict()
}
