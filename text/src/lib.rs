//! Tokenising, chat templates and streamed text for deltastep's language models, in programs that
//! have `std`.
//!
//! A [`Tokenizer`] comes from the same image as the model. It turns a [`Chat`] or plain text into
//! ids, and its [`TextStream`] turns the model's ids into text as they come.
//!
//! ```no_run
//! use deltastep::Image;
//! use deltastep_text::{Chat, Tokenizer};
//!
//! # fn next_token(prompt: &[u32]) -> u32 { 0 }
//! let image = Image::open_with(std::fs::File::open("model.dstep")?, &mut [0; 1 << 16])?;
//! let tokenizer = Tokenizer::from_image(&image)?;
//! let mut ids = tokenizer.encode_chat(&Chat::new().with_message("user", "Where is the dock?"))?;
//!
//! let mut stream = tokenizer.stream();
//! for _ in 0..100 {
//!     let id = next_token(&ids);
//!     if tokenizer.is_stop(id) {
//!         break;
//!     }
//!     print!("{}", stream.push(id)?);
//!     ids.push(id);
//! }
//! println!("{}", stream.finish());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! The example `reply` is the whole program. Unlike a model's step, all of this allocates: keep it
//! out of a loop that has a deadline.

mod chat;
mod error;
mod shield;
mod stream;
mod template;
mod tokenizer;

pub use chat::Chat;
pub use error::Error;
pub use stream::TextStream;
pub use tokenizer::Tokenizer;
