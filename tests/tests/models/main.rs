//! Images and the models that they describe.

mod calls;
mod families;
mod fast;
mod fuzz;
mod image;
mod language;
mod loading;
mod prefill;
mod records;
mod samples;
mod sketch;
mod transformers;
mod version_1;
mod writer;
