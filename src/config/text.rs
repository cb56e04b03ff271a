//! Values that are written as text, for serde and for the JSON Schema.

use std::fmt;

use serde::de::{self, Unexpected, Visitor};

/// Implements `Deserialize` and `JsonSchema` by the type's `FromStr`, whose error may end in `; `
/// and a likely fix. With `or a number`, a bare number is read as its digits. With `as "Name"`, the
/// schema calls the type that.
macro_rules! written_as_text {
    ($type:ty, $example:literal) => {
        written_as_text!($type, stringify!($type), $example, false, "string");
    };
    ($type:ty as $name:literal, $example:literal) => {
        written_as_text!($type, $name, $example, false, "string");
    };
    ($type:ty, $example:literal or a number) => {
        written_as_text!($type, stringify!($type), $example, true, ["string", "integer"]);
    };
    ($type:ty, $name:expr, $example:literal, $takes_numbers:literal, $json_type:tt) => {
        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                input.deserialize_any($crate::config::TextVisitor {
                    example: $example,
                    takes_numbers: $takes_numbers,
                    parse: str::parse,
                })
            }
        }

        impl schemars::JsonSchema for $type {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                $name.into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({ "type": $json_type, "examples": [$example] })
            }
        }
    };
}
pub(crate) use written_as_text;

pub(crate) struct TextVisitor<T> {
    pub example: &'static str,
    pub takes_numbers: bool,
    pub parse: fn(&str) -> Result<T, String>,
}

impl<T> Visitor<'_> for TextVisitor<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let number = if self.takes_numbers { "a whole number or " } else { "" };
        write!(f, "{number}text such as \"{}\"", self.example)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        (self.parse)(text.trim()).map_err(E::custom)
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<T, E> {
        match self.takes_numbers {
            true => self.visit_str(&number.to_string()),
            false => Err(E::invalid_type(Unexpected::Signed(number), &self)),
        }
    }
}
