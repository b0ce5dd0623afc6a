//! Keeps text from becoming control tokens.
//!
//! A template pastes its own control tokens and the callers' text into one string. So before it
//! runs, a mark goes into each control token that the text spells. The tokenizer then finds only
//! the template's, and the marks are taken out before it looks at the rest.

use std::collections::BTreeSet;

use minijinja::Value;
use minijinja::value::ValueKind;
use tokenizers::{
    Model, NormalizedString, OffsetReferential, OffsetType, PreTokenizedString, PreTokenizer,
    Token, Tokenizer,
};

use crate::Error;

/// A tokenizer, and a character that the text at hand does not hold.
pub struct Shield<'t> {
    tokenizer: &'t Tokenizer,
    mark: char,
}

impl<'t> Shield<'t> {
    /// A shield for the strings in `value`.
    pub fn new(tokenizer: &'t Tokenizer, value: &Value) -> Result<Self, Error> {
        // No normaliser changes a character of the private use planes.
        let (mut marks, mut taken) = ('\u{f0000}'..=char::MAX, BTreeSet::new());
        map_strings(value, &mut |text| {
            taken.extend(text.chars().filter(|character| marks.contains(character)));
            Ok(String::new())
        })?;
        let mark = marks.find(|mark| !taken.contains(mark));
        let mark = mark.ok_or(Error::tokenizer("the text holds every private character"))?;
        Ok(Self { tokenizer, mark })
    }

    /// `value`, with marks in its strings.
    pub fn cover(&self, value: &Value) -> Result<Value, Error> {
        map_strings(value, &mut |text| self.cover_text(text))
    }

    /// The ids of a text in which covered strings have been pasted.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>, Error> {
        let mut pieces = self.split_at_added_tokens(text);
        self.tokenize(&mut pieces).map_err(Error::tokenizer)?;
        Ok(tokens(&pieces).map(|token| token.id).collect())
    }

    fn cover_text(&self, text: &str) -> Result<String, Error> {
        let added = self.tokenizer.get_added_vocabulary().get_added_tokens_decoder();
        let mut covered = text.to_owned();
        for token in added.values().filter(|token| token.special) {
            let mut spelling = token.content.chars();
            if let Some(first) = spelling.next().filter(|_| covered.contains(&token.content)) {
                let marked = format!("{first}{}{}", self.mark, spelling.as_str());
                // Spellings that overlap are left to the second round.
                covered = covered.replace(&token.content, &marked).replace(&token.content, &marked);
            }
        }
        // A token of one character, or one that only the normaliser spells, has slipped through.
        let pieces = self.split_at_added_tokens(&covered);
        match tokens(&pieces).find(|token| added.get(&token.id).is_some_and(|it| it.special)) {
            Some(token) => Err(Error::ControlToken(token.value.trim().to_owned())),
            None => Ok(covered),
        }
    }

    fn split_at_added_tokens(&self, text: &str) -> PreTokenizedString {
        let added = self.tokenizer.get_added_vocabulary();
        added.extract_and_normalize(self.tokenizer.get_normalizer(), text)
    }

    fn tokenize(&self, pieces: &mut PreTokenizedString) -> tokenizers::Result<()> {
        pieces.normalize(|piece| {
            if piece.get().contains(self.mark) {
                piece.filter(|character| character != self.mark);
            }
            Ok(())
        })?;
        if let Some(pre_tokenizer) = self.tokenizer.get_pre_tokenizer() {
            pre_tokenizer.pre_tokenize(pieces)?;
        }
        pieces.tokenize(|word| self.tokenize_word(word))
    }

    /// Some vocabularies list the control tokens as words too. Those are spelled out.
    fn tokenize_word(&self, word: &NormalizedString) -> tokenizers::Result<Vec<Token>> {
        let (model, mut tokens) = (self.tokenizer.get_model(), Vec::new());
        for token in model.tokenize(word.get())? {
            if self.tokenizer.get_added_vocabulary().is_special_token(&token.value)
                && word.get().contains(&token.value)
            {
                for character in token.value.chars() {
                    tokens.extend(model.tokenize(character.encode_utf8(&mut [0; 4]))?);
                }
            } else {
                tokens.push(token);
            }
        }
        Ok(tokens)
    }
}

fn tokens(pieces: &PreTokenizedString) -> impl Iterator<Item = &Token> {
    let splits = pieces.get_splits(OffsetReferential::Normalized, OffsetType::None);
    splits.into_iter().flat_map(|(_, _, tokens)| tokens.iter().flatten())
}

/// `value` with each string in it changed, keys too.
fn map_strings(
    value: &Value,
    change: &mut dyn FnMut(&str) -> Result<String, Error>,
) -> Result<Value, Error> {
    let items = || value.try_iter().map_err(Error::template);
    match (value.kind(), value.as_str()) {
        (_, Some(text)) => change(text).map(Value::from),
        (ValueKind::Seq, _) => items()?.map(|item| map_strings(&item, change)).collect(),
        (ValueKind::Map, _) => items()?
            .map(|key| {
                let item = value.get_item(&key).map_err(Error::template)?;
                Ok((map_strings(&key, change)?, map_strings(&item, change)?))
            })
            .collect(),
        _ => Ok(value.clone()),
    }
}
