//! The manual's failback recipe, against a real PostgreSQL primary with a streaming standby.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use nodekeep_testkit::{
    ControlPlane, Controller, Daemon, Options, Profile, Program, Signal, binaries, eventually, isolated, root,
};
use tokio::process::Command;

use crate::run;

const PRIMARY: &str = "10.77.0.10";
const STANDBY: &str = "10.77.0.11";
/// PostgreSQL refuses to run as root. In this user namespace, the test's own user has another ID.
const AS_NOBODY: [&str; 3] = ["--user", "--map-user=nobody", "--"];

/// Runs PostgreSQL's programs. Each server's data is in a folder that has the server's address as its name.
struct Postgres {
    programs: PathBuf,
    dir: PathBuf,
}

impl Postgres {
    async fn run(&self, program: &str, arguments: &[&str]) -> Result<String> {
        let mut command = Command::new("unshare");
        command.args(AS_NOBODY).arg(self.programs.join(program)).args(arguments);
        let output = command.current_dir(&self.dir).env("PGUSER", "admin").env("LC_ALL", "C").output().await?;
        ensure!(output.status.success(), "{program} failed: {}", String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8(output.stdout)?.trim().into())
    }

    async fn sql(&self, host: &str, statement: &str) -> Result<String> {
        self.run("psql", &["--host", host, "--dbname=postgres", "-XAtc", statement]).await
    }

    async fn start(&self, host: &str) -> Result<Daemon> {
        let [program, data] = [self.programs.join("postgres"), self.dir.join(host)].map(|it| it.display().to_string());
        let arguments = [&AS_NOBODY[..], &[&program, "-D", &data, "-h", host, "-k", ""]].concat();
        let unshare = run("sh", &["-c", "command -v unshare"], "")?;
        let mut server =
            Daemon::start(Path::new(unshare.trim()), &arguments, &[], self.dir.join(format!("{host}.log")))?;
        server.until("PostgreSQL answers", async || self.sql(host, "select 1").await.map(drop)).await?;
        Ok(server)
    }

    /// Replaces the data of `host` with a copy of `source`, and starts it as a standby.
    async fn start_standby(&self, host: &str, source: &str) -> Result<Daemon> {
        let _ = fs::remove_dir_all(self.dir.join(host));
        self.run("pg_basebackup", &["--host", source, "--pgdata", host, "-R", "--checkpoint=fast"]).await?;
        self.start(host).await
    }

    async fn expect_rows(&self, host: &str, rows: &str) -> Result<()> {
        eventually(&format!("{host} has the rows {rows}"), async || {
            let found = self.sql(host, "select string_agg(id::text, ',' order by id) from orders").await?;
            ensure!(found == rows, "it has {found}");
            Ok(())
        })
        .await
    }
}

async fn stop(mut server: Daemon) -> Result<()> {
    server.signal(Signal::QUIT)?;
    server.exit().await.map(drop)
}

/// Returns the addresses to which kube-proxy would send a connection to the Service.
async fn routes(plane: &ControlPlane) -> Result<String> {
    let ready = "--output=jsonpath={.items[*].endpoints[?(@.conditions.ready==true)].addresses[0]}";
    Ok(plane
        .kubectl(&["get", "endpointslices", "--selector=kubernetes.io/service-name=db", ready])
        .await?
        .trim()
        .into())
}

async fn expect_routes(plane: &ControlPlane, expected: &str) -> Result<()> {
    eventually(&format!("the Service routes to {expected:?}"), async || {
        let found = routes(plane).await?;
        ensure!(found == expected, "it routes to {found:?}");
        Ok(())
    })
    .await
}

/// Waits until the status has this text at a JSON pointer.
async fn expect_status(plane: &ControlPlane, pointer: &str, text: &str) -> Result<()> {
    eventually(&format!("{pointer} holds {text:?}"), async || {
        let resource = plane.api.get("/apis/nodekeep.dev/v1alpha1/namespaces/default/thirdpartyservices/db").await?;
        let found = resource["status"].pointer(pointer).context("the field is absent")?.to_string();
        ensure!(found.contains(text), "it is {found}");
        Ok(())
    })
    .await
}

#[test]
fn an_old_primary_that_boots_gets_no_writes_until_it_has_caught_up() -> Result<()> {
    isolated(async {
        let plane = ControlPlane::start(Options::default()).await?;
        plane.install_crds().await?;
        let programs = run("pg_config", &["--bindir"], "")?.trim().into();
        let postgres = Postgres { programs, dir: plane.dir().into() };
        postgres.run("initdb", &["--pgdata", PRIMARY, "--username=admin", "--auth=trust", "--no-sync"]).await?;
        fs::write(plane.dir().join(PRIMARY).join("pg_hba.conf"), "host all,replication all 10.77.0.0/16 trust\n")?;
        let primary = postgres.start(PRIMARY).await?;
        let standby = postgres.start_standby(STANDBY, PRIMARY).await?;

        let recipe = fs::read_to_string(root().join("examples/database-manual-failback.yaml"))?;
        let file = plane.dir().join("db.yaml");
        fs::write(&file, recipe.replace("192.0.2.", "10.77.0."))?;
        plane.kubectl(&["apply", &format!("--filename={}", file.display())]).await?;
        let start = || Controller::start(&binaries(Profile::Debug)?, Program::Endpoints, &plane.kubeconfig(), &[]);
        let controller = start()?.ready().await?;
        expect_routes(&plane, PRIMARY).await?;
        postgres.sql(&routes(&plane).await?, "create table orders (id int); insert into orders values (1)").await?;
        postgres.expect_rows(STANDBY, "1").await?;

        stop(primary).await?;
        expect_routes(&plane, STANDBY).await?;
        postgres.sql(STANDBY, "select pg_promote()").await?;
        postgres.sql(&routes(&plane).await?, "insert into orders values (2)").await?;

        // The old primary boots and accepts writes, but lacks the second row. A new leader sees it as healthy.
        drop(controller);
        let primary = postgres.start(PRIMARY).await?;
        let _controller = start()?.ready().await?;
        expect_status(&plane, "/endpoints/0/reason", "is healthy, but is held").await?;
        postgres.expect_rows(PRIMARY, "1").await?;
        postgres.sql(&routes(&plane).await?, "insert into orders values (3)").await?;
        postgres.expect_rows(STANDBY, "1,2,3").await?;

        // These are the manual's steps for failing back.
        stop(primary).await?;
        let _primary = postgres.start_standby(PRIMARY, STANDBY).await?;
        postgres.expect_rows(PRIMARY, "1,2,3").await?;
        stop(standby).await?;
        expect_status(&plane, "/phase", "Failed").await?;
        expect_routes(&plane, "").await?;
        postgres.sql(PRIMARY, "select pg_promote()").await?;
        plane.kubectl(&["annotate", "--overwrite", "tps/db", "nodekeep.dev/failback=1"]).await?;
        expect_routes(&plane, PRIMARY).await?;
        postgres.sql(&routes(&plane).await?, "insert into orders values (4)").await?;
        postgres.expect_rows(PRIMARY, "1,2,3,4").await
    })
}
