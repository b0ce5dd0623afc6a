//! Images and the models that they describe.

mod fuzz;
mod image;
mod language;
mod loading;
mod records;
mod samples;
mod sketch;
mod transformers;
mod version_1;
mod writer;
