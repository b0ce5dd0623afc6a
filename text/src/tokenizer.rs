//! Text to ids and back.

use std::fmt;

use deltastep::{Image, Reader};
use deltastep_image::attachment;
use minijinja::Value;

use crate::error::guarded;
use crate::shield::Shield;
use crate::template::Template;
use crate::{Chat, Error, TextStream};

/// An image's tokenizer, chat template and stop tokens.
///
/// Control tokens are those that the tokenizer calls special, such as `<|im_end|>`. Only
/// [`encode_raw`](Self::encode_raw) and a chat's template can spell one.
pub struct Tokenizer {
    inner: tokenizers::Tokenizer,
    /// A template that is missing or broken stands in the way of chats only.
    template: Result<Template, Error>,
    stop_tokens: Vec<u32>,
}

impl Tokenizer {
    /// Reads what it needs, so the image need not outlive this call.
    ///
    /// # Errors
    ///
    /// [`Error::NoTokenizer`], [`Error::Tokenizer`] or [`Error::Image`].
    pub fn from_image(image: &Image<impl Reader>) -> Result<Self, Error> {
        let read = |name| -> Result<_, Error> {
            let Some(bytes) = image.attachment_bytes(name)? else { return Ok(None) };
            let mut contents = vec![0; bytes];
            image.read_attachment(name, 0, &mut contents)?;
            Ok(Some(contents))
        };
        Self::new(
            &read(attachment::TOKENIZER)?.ok_or(Error::NoTokenizer)?,
            read(attachment::CHAT_TEMPLATE)?.as_deref(),
            read(attachment::SPECIAL_TOKENS)?.as_deref(),
            image.stop_tokens().collect::<Result<_, _>>()?,
        )
    }

    fn new(
        json: &[u8],
        template: Option<&[u8]>,
        special_tokens: Option<&[u8]>,
        stop_tokens: Vec<u32>,
    ) -> Result<Self, Error> {
        let json = str::from_utf8(json).map_err(Error::tokenizer)?;
        let mut inner: tokenizers::Tokenizer =
            guarded(|| json.parse()).map_err(Error::Tokenizer)?;
        // These are left over from training, and would cut or pad a prompt without a word.
        inner.with_padding(None).with_truncation(None).map_err(Error::tokenizer)?;
        let template = template.ok_or(Error::NoChatTemplate);
        let template = template.and_then(|source| Template::new(source, special_tokens));
        Ok(Self { inner, template, stop_tokens })
    }

    /// The ids of `text` and nothing else. It stays text even where it spells a control token.
    ///
    /// # Errors
    ///
    /// [`Error::Tokenizer`] or [`Error::ControlToken`].
    pub fn encode(&self, text: &str) -> Result<Vec<u32>, Error> {
        let text = Value::from(text);
        let shield = Shield::new(&self.inner, &text)?;
        shield.encode(&shield.cover(&text)?.to_string())
    }

    /// A whole prompt that you wrote yourself, as transformers' `tokenizer(text)` encodes it: control
    /// tokens are honoured, and those that start every sequence are added.
    ///
    /// # Errors
    ///
    /// [`Error::Tokenizer`].
    pub fn encode_raw(&self, text: &str) -> Result<Vec<u32>, Error> {
        let encoding = guarded(|| self.inner.encode_fast(text, true)).map_err(Error::Tokenizer)?;
        Ok(encoding.get_ids().to_vec())
    }

    /// The prompt for a chat. These are the ids of transformers' `apply_chat_template`, except that
    /// all of the chat's strings stay text: a message cannot end its own turn or forge another.
    ///
    /// # Errors
    ///
    /// Those of [`Self::render_chat`] and [`Self::encode`].
    pub fn encode_chat(&self, chat: &Chat) -> Result<Vec<u32>, Error> {
        let (template, chat) = (self.template()?, chat.to_value());
        let shield = Shield::new(&self.inner, &chat)?;
        shield.encode(&template.render(shield.cover(&chat)?)?)
    }

    /// The same prompt as text, to look at. In it, messages and control tokens cannot be told apart.
    ///
    /// # Errors
    ///
    /// [`Error::NoChatTemplate`] or [`Error::Template`].
    pub fn render_chat(&self, chat: &Chat) -> Result<String, Error> {
        self.template()?.render(chat.to_value())
    }

    /// The text of `ids`. Control tokens have none, nor have the ids that pad a model's vocabulary.
    ///
    /// # Errors
    ///
    /// [`Error::Tokenizer`].
    pub fn decode(&self, ids: &[u32]) -> Result<String, Error> {
        guarded(|| self.inner.decode(ids, true)).map_err(Error::Tokenizer)
    }

    /// Starts to decode a reply.
    pub fn stream(&self) -> TextStream<'_> {
        TextStream::new(self)
    }

    /// Whether `id` ends a reply.
    pub fn is_stop(&self, id: u32) -> bool {
        self.stop_tokens.contains(&id)
    }

    pub(crate) fn has_text(&self, id: u32) -> bool {
        let added = self.inner.get_added_vocabulary();
        self.inner.id_to_token(id).is_some_and(|token| !added.is_special_token(&token))
    }

    fn template(&self) -> Result<&Template, Error> {
        self.template.as_ref().map_err(Error::clone)
    }
}

impl fmt::Debug for Tokenizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tokenizer").field("stop_tokens", &self.stop_tokens).finish_non_exhaustive()
    }
}
