//! A database refuses a write that arrives after its sender's lock has passed to another.
//!
//! With `ONECRON_ADDR` and `ONECRON_TOKEN` set: `cargo run --example fenced_database`

use std::time::Duration;

use onecron_client::{Client, Guard, Token};
use rusqlite::Connection;

/// The row remembers the highest token that it has seen, and the write itself checks it.
fn set_balance(
    database: &Connection,
    who: &str,
    token: Token,
    balance: i64,
) -> rusqlite::Result<()> {
    let sql = "UPDATE account SET balance = ?1, fence = ?2 WHERE fence <= ?2";
    let written = database.execute(sql, (balance, token.0 as i64))? == 1;
    println!(
        "{who} writes {balance} with token {token}: {}",
        if written { "accepted" } else { "refused" }
    );
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let database = Connection::open_in_memory()?;
    database.execute_batch(
        "CREATE TABLE account (balance, fence); INSERT INTO account VALUES (0, 0)",
    )?;

    let client = Client::from_env()?;
    let take = async || -> Result<Guard, Box<dyn std::error::Error>> {
        let guard = client
            .lock("account", Duration::from_secs(30), None)
            .await?;
        Ok(guard.ok_or("the lock is held")?)
    };

    let first = take().await?;
    set_balance(&database, "the first holder", first.token(), 100)?;

    // Its next write is held up, as it is in a slow network or a frozen process, until the lock has passed on.
    let stale_token = first.token();
    let late_write = || set_balance(&database, "the first holder, too late,", stale_token, 110);
    first.release().await;

    let second = take().await?;
    set_balance(&database, "the second holder", second.token(), 250)?;
    late_write()?;

    client.close().await;
    Ok(())
}
