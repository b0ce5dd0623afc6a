//! A conversation.

use std::collections::BTreeMap;

use minijinja::{Value, context};
use serde::Serialize;

/// Messages, and whatever else a chat template reads. By default the template ends by opening the
/// assistant's turn.
///
/// ```
/// use deltastep_text::Chat;
///
/// let chat = Chat::new()
///     .with_message("system", "You steer a forklift.")
///     .with_message("user", "Fetch pallet 7.")
///     .with_variable("enable_thinking", false);
/// ```
#[derive(Clone, Debug, Default)]
pub struct Chat {
    messages: Vec<Value>,
    variables: BTreeMap<String, Value>,
}

impl Chat {
    /// No messages yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Appends a message. Most templates know the roles `system`, `user`, `assistant` and `tool`.
    #[must_use]
    pub fn with_message(self, role: &str, content: &str) -> Self {
        self.with_structured_message(context! { role, content })
    }

    /// Appends a message that has other fields too, such as `tool_calls`: a struct or a map.
    #[must_use]
    pub fn with_structured_message(mut self, message: impl Serialize) -> Self {
        self.messages.push(Value::from_serialize(message));
        self
    }

    /// Sets what transformers' `apply_chat_template` takes as a keyword argument: `tools`,
    /// `documents`, `add_generation_prompt`, or a variable of this template's own.
    #[must_use]
    pub fn with_variable(mut self, name: &str, value: impl Serialize) -> Self {
        self.variables.insert(name.to_owned(), Value::from_serialize(value));
        self
    }

    /// All that the caller gave, as one map.
    pub(crate) fn to_value(&self) -> Value {
        let mut all = self.variables.clone();
        all.entry("messages".into()).or_insert_with(|| self.messages.clone().into());
        all.into_iter().collect()
    }
}
