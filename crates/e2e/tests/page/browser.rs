//! Headless Chromium, driven over WebDriver.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use nodekeep_testkit::{Daemon, eventually, free_address, http_client, root};
use reqwest::Client;
use serde_json::{Value, json};

pub(crate) const ENTER: &str = "\u{e007}";
pub(crate) const ESCAPE: &str = "\u{e00c}";
pub(crate) const TAB: &str = "\u{e004}";
pub(crate) const BACKSPACE: &str = "\u{e003}";
pub(crate) const RIGHT: &str = "\u{e014}";
pub(crate) const DOWN: &str = "\u{e015}";

pub(crate) struct Browser {
    client: Client,
    session: String,
    _driver: Daemon,
}

fn on_path(program: &str) -> Result<PathBuf> {
    let found = env::split_paths(&env::var("PATH")?).map(|folder| folder.join(program)).find(|path| path.is_file());
    found.with_context(|| format!("{program} is not on PATH: install chromium and chromium-driver"))
}

impl Browser {
    pub(crate) async fn start(dir: &Path) -> Result<Self> {
        let (address, home) = (free_address()?, dir.to_string_lossy());
        let (flags, variables) = ([format!("--port={}", address.port())], [("HOME", &*home), ("TMPDIR", &home)]);
        let driver = Daemon::start(&on_path("chromedriver")?, &flags, &variables, dir.join("chromedriver.log"))?;
        // In its namespaces a test is root, as which Chromium starts only without its sandbox.
        let flags =
            ["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking", "--hide-scrollbars"];
        let wanted = json!({"capabilities": {"alwaysMatch": {
            "acceptInsecureCerts": true,
            "goog:chromeOptions": {"args": flags},
            "goog:loggingPrefs": {"browser": "ALL"},
        }}});
        let (client, session) = (http_client().no_proxy().build()?, format!("http://{address}/session"));
        let mut browser = Self { client, session, _driver: driver };
        let opened = eventually("Chromium starts", async || browser.post("", &wanted).await).await?;
        browser.session = format!("{}/{}", browser.session, opened["sessionId"].as_str().context("no session")?);
        browser.resize(1360, 800).await.map(|()| browser)
    }

    async fn post(&self, path: &str, body: &Value) -> Result<Value> {
        let reply = self.client.post(format!("{}{path}", self.session)).json(body).send().await?;
        let (status, mut reply) = (reply.status(), reply.json::<Value>().await?);
        ensure!(status.is_success(), "{path}: {}", reply["value"]["message"]);
        Ok(reply["value"].take())
    }

    async fn devtools(&self, command: &str, parameters: Value) -> Result<Value> {
        self.post("/goog/cdp/execute", &Value::from_iter([("cmd", command.into()), ("params", parameters)])).await
    }

    pub(crate) async fn open(&self, url: &str) -> Result<()> {
        self.post("/url", &json!({"url": url})).await.map(drop)
    }

    /// Presses the browser's Back button.
    pub(crate) async fn back(&self) -> Result<()> {
        self.post("/back", &json!({})).await.map(drop)
    }

    pub(crate) async fn forward(&self) -> Result<()> {
        self.post("/forward", &json!({})).await.map(drop)
    }

    /// Opens `url` in a new `tab` or `window`, switches to that, and returns its handle.
    pub(crate) async fn open_new(&self, kind: &str, url: &str) -> Result<Value> {
        let handle = self.post("/window/new", &json!({"type": kind})).await?["handle"].take();
        self.switch_to(&handle).await?;
        self.open(url).await.map(|()| handle)
    }

    pub(crate) async fn switch_to(&self, handle: &Value) -> Result<()> {
        self.post("/window", &json!({"handle": handle})).await.map(drop)
    }

    pub(crate) async fn resize(&self, width: u32, height: u32) -> Result<()> {
        let screen = json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.devtools("Emulation.setDeviceMetricsOverride", screen).await.map(drop)
    }

    pub(crate) async fn prefer(&self, scheme: &str) -> Result<()> {
        let features = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
        self.devtools("Emulation.setEmulatedMedia", features).await.map(drop)
    }

    /// The value of an expression, in which `$` finds an element and `$$` all of them.
    pub(crate) async fn evaluate(&self, expression: &str) -> Result<Value> {
        let finders = "const $ = (it) => document.querySelector(it), $$ = (it) => [...document.querySelectorAll(it)]";
        self.post("/execute/sync", &json!({"script": format!("{finders}; return {expression}"), "args": []})).await
    }

    pub(crate) async fn expect(&self, expression: &str, expected: impl Into<Value>) -> Result<()> {
        let expected = expected.into();
        eventually(&format!("{expression} is {expected}"), async || {
            let actual = self.evaluate(expression).await?;
            ensure!(actual == expected, "it is {actual}");
            Ok(())
        })
        .await
    }

    pub(crate) async fn expect_text(&self, selector: &str, part: &str) -> Result<()> {
        let (text, part) = (format!("$({}).innerText", json!(selector)), json!(part));
        self.expect(&format!("{text}.includes({part}) || {text}"), true).await
    }

    /// Waits until the elements that match `selector` have exactly these texts, in this order.
    pub(crate) async fn expect_texts(&self, selector: &str, texts: &[&str]) -> Result<()> {
        self.expect(&format!("$$({}).map((it) => it.textContent)", json!(selector)), texts).await
    }

    pub(crate) async fn click(&self, selector: &str) -> Result<()> {
        let found = self.post("/element", &json!({"using": "css selector", "value": selector})).await?;
        let id = found.as_object().and_then(|found| found.values().next()?.as_str()).context("no element")?;
        self.post(&format!("/element/{id}/click"), &json!({})).await.map(drop)
    }

    /// Presses each key in turn, wherever the focus is.
    pub(crate) async fn press(&self, keys: &str) -> Result<()> {
        let strokes = keys.chars().flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key})));
        let keyboard = json!({"type": "key", "id": "keyboard", "actions": strokes.collect::<Vec<_>>()});
        self.post("/actions", &json!({"actions": [keyboard]})).await.map(drop)
    }

    pub(crate) async fn insert(&self, text: &str) -> Result<()> {
        self.devtools("Input.insertText", json!({"text": text})).await.map(drop)
    }

    /// Saves what the screen shows under `target/page`.
    pub(crate) async fn photograph(&self, name: &str) -> Result<()> {
        let (shot, folder) = (self.devtools("Page.captureScreenshot", json!({})).await?, root().join("target/page"));
        fs::create_dir_all(&folder)?;
        Ok(fs::write(
            folder.join(format!("{name}.png")),
            BASE64_STANDARD.decode(shot["data"].as_str().context("no image")?)?,
        )?)
    }

    /// Fails on an exception or a breach of the content security policy. A refused request is the page's to handle.
    pub(crate) async fn expect_clean_console(&self) -> Result<()> {
        let log = self.post("/se/log", &json!({"type": "browser"})).await?;
        let faults: Vec<_> =
            log.as_array().into_iter().flatten().filter(|entry| entry["source"] != "network").collect();
        ensure!(faults.is_empty(), "{faults:?}");
        Ok(())
    }
}
