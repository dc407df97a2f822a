//! A webhook's body, with `{{key}}` for an alert's values. Whatever a value holds, it stays one value.

use std::fmt::Write;

use anyhow::{Context, bail};
use serde_json::Value;

#[derive(Clone, Copy, PartialEq)]
enum Escape {
    None,
    JsonValue,
    JsonText,
    Form,
    Markup,
}

pub(super) struct Template {
    /// Each stretch of text, and the key after it.
    parts: Vec<(String, String, Escape)>,
    end: String,
}

/// Whether JSON that ends in this text is within a string, given whether it was before it.
fn ends_in_string(text: &str, mut is_in_string: bool) -> bool {
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        match character {
            '"' => is_in_string = !is_in_string,
            '\\' => drop(characters.next()),
            _ => {}
        }
    }
    is_in_string
}

impl Template {
    /// `example` has every key that there is.
    pub(super) fn parse(mut text: &str, content_type: &str, example: &Value) -> anyhow::Result<Self> {
        let kinds = [
            ("json", Escape::JsonValue),
            ("urlencoded", Escape::Form),
            ("xml", Escape::Markup),
            ("html", Escape::Markup),
        ];
        let kind = kinds.into_iter().find(|(word, _)| content_type.to_lowercase().contains(word));
        let (escape, mut parts, mut is_in_string) =
            (kind.map_or(Escape::None, |(_, escape)| escape), Vec::new(), false);
        while let Some((before, rest)) = text.split_once("{{") {
            let (key, after) = rest.split_once("}}").context("the body has a {{ with no }}")?;
            if example.get(key.trim()).is_none() {
                let keys = Vec::from_iter(example.as_object().into_iter().flatten().map(|(key, _)| &**key)).join(", ");
                bail!("placeholder number {} of the body is not one of {keys}", parts.len() + 1);
            }
            is_in_string = escape == Escape::JsonValue && ends_in_string(before, is_in_string);
            parts.push((before.into(), key.trim().into(), if is_in_string { Escape::JsonText } else { escape }));
            text = after;
        }
        let template = Self { parts, end: text.into() };
        if escape == Escape::JsonValue {
            serde_json::from_str::<Value>(&template.fill(example)).context("the body does not make JSON")?;
        }
        Ok(template)
    }

    pub(super) fn fill(&self, alert: &Value) -> String {
        let mut body = String::new();
        for (before, key, escape) in &self.parts {
            let text = match &alert[key] {
                Value::Null => String::new(),
                Value::String(text) => text.clone(),
                other => other.to_string(),
            };
            body += before;
            match escape {
                Escape::None => body += &text,
                Escape::JsonValue => body += &alert[key].to_string(),
                Escape::JsonText => {
                    let quoted = Value::from(text).to_string();
                    body += &quoted[1..quoted.len() - 1];
                }
                Escape::Form => body.extend(form_urlencoded::byte_serialize(text.as_bytes())),
                Escape::Markup => text.chars().for_each(|character| match character {
                    '<' | '>' | '&' | '"' | '\'' => drop(write!(body, "&#{};", u32::from(character))),
                    _ => body.push(character),
                }),
            }
        }
        body + &self.end
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn fill(text: &str, content_type: &str, message: &str) -> anyhow::Result<String> {
        let template = Template::parse(text, content_type, &json!({"message": "", "x_m": 1}))?;
        Ok(template.fill(&json!({"message": message, "x_m": null})))
    }

    #[test]
    fn forms_and_markup_are_escaped_and_mistakes_are_named() {
        assert_eq!(
            fill("a={{message}}", "application/x-www-form-urlencoded", "b&c=d é").unwrap(),
            "a=b%26c%3Dd+%C3%A9"
        );
        assert_eq!(fill("<p>{{ message }}</p>", "text/html", "<b>").unwrap(), "<p>&#60;b&#62;</p>");
        assert_eq!(fill("{{message}}{{x_m}}", "text/plain", "{{x_m}}").unwrap(), "{{x_m}}");
        for (text, words) in [("{{mesage}}", "message, x_m"), ("{{message", "no }}"), ("{a: 1}", "does not make JSON")]
        {
            assert!(fill(text, "application/json", "").unwrap_err().to_string().contains(words));
        }
    }

    proptest! {
        #[test]
        fn any_text_stays_one_json_string(message in r#"(["\\{}\n]|\PC){0,20}"#) {
            let text = r#"{"a": "say \"{{message}}\" {{x_m}}", "b": {"c": {{message}}}, "d": {{x_m}}}"#;
            let body: Value = serde_json::from_str(&fill(text, "application/json", &message).unwrap()).unwrap();
            prop_assert_eq!(body, json!({"a": format!("say \"{message}\" "), "b": {"c": message}, "d": null}));
        }
    }
}
