//! Chat templates, in the Jinja environment that transformers gives them.

mod json;
mod python;

use std::collections::BTreeMap;
use std::fmt::Write;

use minijinja::{Environment, ErrorKind, Value};

use crate::Error;
use crate::error::guarded;

/// How messages name the template.
const NAME: &str = "template";

/// Ends a template that runs away. A message takes a few hundred.
const MAX_INSTRUCTIONS: u64 = 2_000_000;

/// A compiled template, with the variables that do not come from a chat.
pub struct Template {
    environment: Environment<'static>,
}

impl Template {
    /// `special_tokens` is a JSON object of variables such as `bos_token`.
    pub fn new(source: &[u8], special_tokens: Option<&[u8]>) -> Result<Self, Error> {
        let mut environment = Environment::new();
        environment.set_trim_blocks(true);
        environment.set_lstrip_blocks(true);
        environment.set_fuel(Some(MAX_INSTRUCTIONS));
        python::imitate(&mut environment);
        environment.add_filter("tojson", json::dumps);
        environment.add_function("raise_exception", |message: String| Err::<(), _>(fault(message)));
        environment.add_function("strftime_now", strftime_now);

        let special_tokens: BTreeMap<String, Value> =
            serde_json::from_slice(special_tokens.unwrap_or(b"{}"))
                .map_err(|error| Error::template(format_args!("its special tokens: {error}")))?;
        special_tokens.into_iter().for_each(|(name, token)| environment.add_global(name, token));
        environment.add_global("tools", ());
        environment.add_global("documents", ());
        environment.add_global("add_generation_prompt", true);

        let source = str::from_utf8(source).map_err(Error::template)?;
        let source = without_generation_tags(&source.replace("\r\n", "\n").replace('\r', "\n"));
        environment.add_template_owned(NAME, source).map_err(Error::template)?;
        Ok(Self { environment })
    }

    /// The text for a map of variables.
    pub fn render(&self, variables: Value) -> Result<String, Error> {
        // transformers refuses this too, so no template is ready for it.
        if !variables.get_attr("messages").is_ok_and(|messages| messages.is_true()) {
            return Err(Error::template("the chat has no messages"));
        }
        guarded(|| self.environment.get_template(NAME)?.render(variables)).map_err(Error::Template)
    }
}

/// transformers' own block `generation` only marks text for training. A `with` block leaves the same
/// text, and treats white space and scope alike.
fn without_generation_tags(source: &str) -> String {
    let rewrite = |part: &str| match part.split_once("%}") {
        Some((tag, rest))
            if matches!(tag.trim_matches(['-', '+']).trim(), "generation" | "endgeneration") =>
        {
            format!("{}%}}{rest}", tag.replace("generation", "with"))
        }
        _ => part.to_owned(),
    };
    source.split("{%").map(rewrite).collect::<Vec<_>>().join("{%")
}

fn strftime_now(format: &str) -> Result<String, minijinja::Error> {
    let mut text = String::new();
    write!(text, "{}", chrono::Local::now().format(format))
        .map_err(|_| fault(format!("{format:?} is no format of a time")))?;
    Ok(text)
}

fn fault(message: String) -> minijinja::Error {
    minijinja::Error::new(ErrorKind::InvalidOperation, message)
}
