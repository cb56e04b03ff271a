//! Removes API keys and secrets from the rules before they are published.

use sha2::{Digest, Sha256};
use toml::{Table, Value};

use super::jwt::variable_named_by;
use super::{Sources, key_file};
use crate::config::{Diagnostic, Document};

impl Sources {
    /// The same rules with each API key replaced by its digest. Comments and the key file's other
    /// columns go too, since old keys linger in them. The sources must compile.
    pub fn redacted(self) -> Result<Self, Diagnostic> {
        let document = Document { name: self.name.clone(), text: self.rules };
        let mut rules: Table = document.parse()?;
        let secret = rules.get("jwt").and_then(|jwt| jwt.get("secret")?.as_str());
        if secret.is_some_and(|secret| variable_named_by(secret).is_none()) {
            let fault = Diagnostic::new("published, this would let Redis's readers sign tokens")
                .help(
                    r#"write `secret = "${NAME}"`, and set that variable here and on the gateways"#,
                );
            return Err(document.locate(&["jwt", "secret"], fault));
        }
        let customers = rules.get_mut("customers").and_then(Value::as_table_mut);
        let lists = (customers.into_iter().flatten())
            .filter_map(|(_, customer)| customer.get_mut("keys")?.as_array_mut());
        for key in lists.flatten() {
            *key = redact(key.as_str().unwrap_or_default()).into();
        }
        let keys = self.keys.map(|text| key_file::rewrite(&text, redact)).transpose()?;
        Ok(Self { rules: rules.to_string(), keys, ..self })
    }
}

fn redact(key: &str) -> String {
    match key.trim().split_once(':') {
        Some((prefix, _)) if prefix.eq_ignore_ascii_case("sha256") => key.into(),
        _ => format!("sha256:{}", hex::encode(Sha256::digest(key.trim()))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::{Rules, changes};

    #[test]
    fn a_signing_secret_is_never_published() {
        let redact = |secret| Sources::from_text(format!("jwt.secret = '{secret}'")).redacted();
        let fault = redact("open-sesame-open-sesame-open-sesame").err().unwrap().render(false);
        assert!(fault.contains("${NAME}") && !fault.contains("sesame"), "{fault}");
        assert!(redact("${SIGNING_SECRET}").is_ok());
    }

    #[test]
    fn redacted_rules_mean_the_same_and_hold_no_key() {
        let rules = format!(
            "keys.file = 'keys.csv'
             plans.default.limits.minute = '5/minute'
             plans.pro.limits.minute = '50/minute'
             # keys = ['secret-0']
             customers.acme.keys = [' secret-1 ', '{}']",
            redact("secret-2").to_uppercase()
        );
        let keys = "Our keys\r\n\r\nPlan;API key;Customer;Old key\r\npro; secret-3 ;\"a, b\";secret-4\r\n\
                    # secret-5\r\n;;;\r\n;secret-6;;\r\n";
        let sources = Sources { keys: Some(keys.into()), ..Sources::from_text(rules) };
        let redacted = sources.clone().redacted().unwrap();
        assert!(!serde_json::to_string(&redacted).unwrap().contains("secret"));

        let [before, after] = [&sources, &redacted].map(|text| Rules::compile(text).unwrap());
        assert_eq!(after.accounts.keys().len(), 4);
        assert_eq!(changes(&before, &after), ["only comments, layout or signing keys differ"]);
        assert!(redacted.clone().redacted().unwrap() == redacted);
    }
}
