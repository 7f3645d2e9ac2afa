//! A database refuses a write from a holder that has lost its lock and does not know it.
//!
//! With `ONECRON_ADDR` and `ONECRON_TOKEN` set: `cargo run --example fenced_database`

use std::time::Duration;

use onecron_client::{Client, Token};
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

    // The first holder has a runtime of its own, which nothing drives after this: it is frozen.
    let (frozen, first) = tokio::task::spawn_blocking(|| {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let client = Client::from_env()?.with_lease(Duration::from_secs(1));
        let guard = runtime
            .block_on(client.try_lock("account", None))?
            .ok_or("the lock is held")?;
        Ok::<_, onecron_client::JobError>((runtime, guard))
    })
    .await?
    .map_err(|error| error.to_string())?;
    set_balance(&database, "the first holder", first.token(), 100)?;

    let client = Client::from_env()?;
    let second = client
        .lock("account", Duration::from_secs(30), None)
        .await?
        .ok_or("the lock is held")?;
    set_balance(&database, "the second holder", second.token(), 250)?;
    set_balance(
        &database,
        "the first holder, awake again,",
        first.token(),
        110,
    )?;

    client.close().await;
    frozen.shutdown_background();
    Ok(())
}
