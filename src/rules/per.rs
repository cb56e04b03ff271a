//! What a limit keeps a separate count for.

use std::fmt;
use std::str::FromStr;

use http::HeaderName;

use super::syntax::Header;
use crate::config::written_as_text;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Per {
    #[default]
    Client,
    /// One count for everyone.
    All,
    /// A count for each combination of these values. Sorted, so that their order resets nothing.
    Each(Box<[PerPart]>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PerPart {
    Client,
    Ip,
    Header(HeaderName),
    Claim(Box<str>),
    /// A `{parameter}` of the path, in lower case.
    Param(Box<str>),
}

/// One word of `per`; `None` is `all`.
pub(super) struct PerWord(Option<PerPart>);
written_as_text!(PerWord, "client");

impl Per {
    pub(super) fn new(words: &[PerWord]) -> Result<Self, &'static str> {
        let parts: Option<Vec<PerPart>> = words.iter().map(|word| word.0.clone()).collect();
        let Some(mut parts) = parts else {
            let is_alone = words.len() == 1;
            return is_alone.then_some(Self::All).ok_or("`all` cannot be combined with anything");
        };
        parts.sort_by_cached_key(PerPart::to_string);
        parts.dedup();
        Ok(match *parts {
            [] | [PerPart::Client] => Self::Client,
            _ => Self::Each(parts.into()),
        })
    }

    pub fn parts(&self) -> &[PerPart] {
        match self {
            Self::Client => &[PerPart::Client],
            Self::All => &[],
            Self::Each(parts) => parts,
        }
    }

    /// False if it counts by a value that a request sends, so that one caller can have many counts.
    pub fn is_one_for_each_caller(&self) -> bool {
        self.parts().iter().all(|part| matches!(part, PerPart::Client | PerPart::Ip))
    }

    /// Whether different clients, at different addresses, can land on one count.
    pub fn is_shared(&self) -> bool {
        !self.parts().iter().any(|part| matches!(part, PerPart::Client | PerPart::Ip))
    }
}

impl FromStr for PerWord {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let braced = text.strip_prefix('{').and_then(|name| name.strip_suffix('}'));
        let (kind, name) =
            braced.map(|name| ("param", name)).or(text.split_once(':')).unwrap_or((text, ""));
        let name = name.trim();
        Ok(Self(Some(match (kind.trim().to_lowercase().as_str(), name.is_empty()) {
            ("all", true) => return Ok(Self(None)),
            ("client", true) => PerPart::Client,
            ("ip", true) => PerPart::Ip,
            ("header", false) => PerPart::Header(name.parse::<Header>()?.0),
            ("claim", false) => PerPart::Claim(name.into()),
            ("param" | "path", false) => PerPart::Param(name.to_lowercase().into()),
            _ => {
                return Err(format!(
                    "a limit cannot count per `{text}`; use `client`, `ip`, `all`, `header:NAME`, \
                     `claim:NAME`, `param:NAME` or a list of them"
                ));
            }
        })))
    }
}

impl fmt::Display for PerPart {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Client => f.write_str("client"),
            Self::Ip => f.write_str("ip"),
            Self::Header(name) => write!(f, "header:{name}"),
            Self::Claim(name) => write!(f, "claim:{name}"),
            Self::Param(name) => write!(f, "param:{name}"),
        }
    }
}
