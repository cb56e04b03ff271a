//! Limits calls from inside a program, with no proxy in front of it.
//!
//! ```sh
//! cargo run --example allow                              # counts in memory
//! cargo run --example allow -- redis://127.0.0.1:6379    # every copy shares one budget
//! ```

use std::time::Duration;

use weir::{FleetSettings, Gate, RedisSettings, Rules, Sources};

const RULES: &str = r#"
[plans.default.limits]
exports = { rate = "10/second", burst = 10 }

[customers.acme]
keys = ["ak_demo_acme"]
"#;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let rules = Rules::compile(&Sources::from_text(RULES))?;
    let gate = match std::env::args().nth(1) {
        None => Gate::in_memory(rules),
        Some(url) => {
            let redis = RedisSettings::new(url.parse().map_err(anyhow::Error::msg)?);
            Gate::on_redis(rules, &redis, &FleetSettings::default())?
        }
    };

    for export in 1..=5 {
        loop {
            let decision = gate.allow("ak_demo_acme", 4).await?;
            if decision.allowed {
                println!("export {export}: allowed, {} left", decision.remaining.unwrap_or(0));
                break;
            }
            println!("export {export}: refused, so waiting {} ms", decision.reset_in_ms);
            tokio::time::sleep(Duration::from_millis(decision.reset_in_ms)).await;
        }
    }
    gate.close().await;
    Ok(())
}
