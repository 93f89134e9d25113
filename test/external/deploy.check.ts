// Runs what deploy/ describes as closely as is possible without systemd or a container engine. Needs root.
import { execFileSync, spawnSync } from "node:child_process";
import { cpSync, existsSync, mkdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { parseAllDocuments } from "yaml";
import {
  createEmptyCluster,
  PROJECT_DIRECTORY,
  runMeta,
  runMetactl,
  startProgram,
  waitUntil,
} from "../support/cluster.ts";
import { createHosts } from "./hosts.ts";
import { ENV_WITHOUT_NPM } from "./env-without-npm.ts";

const STARTED_MESSAGE = "Databend Metasrv started";
const PASSWORD = "the password of root";

const readDeployFile = (name) => readFileSync(join(PROJECT_DIRECTORY, "deploy", name), "utf8");

const ENTER_HOST_SCRIPT =
  'hostname "$1" && mount --bind "$2" /etc/hosts && mount --bind /dev/null /etc/resolv.conf && shift 2 && exec "$@"';

/**
 * Simulates machines that have their own host names and share `config`, whose absolute paths are moved under a
 * temporary directory.
 */
function createSite(config) {
  const { directory } = createEmptyCluster();
  const hostsFile = join(directory, "hosts");
  const publishDns = (addresses) => {
    const lines = Object.entries({ localhost: "127.0.0.1", ...addresses }).map(
      ([name, address]) => `${address} ${name}\n`,
    );
    writeFileSync(hostsFile, lines.join(""));
  };
  publishDns({});

  function createMachine(host, name) {
    const root = join(directory, name);
    for (const [, path] of config.matchAll(/_file = "(.+)"/g)) {
      mkdirSync(dirname(root + path), { recursive: true });
      writeFileSync(root + path, path.endsWith("password") ? PASSWORD : "the secret of the Raft port");
    }
    mkdirSync(root, { recursive: true });
    writeFileSync(join(root, "meta.toml"), config.replaceAll('"/', `"${root}/`));
    const options = {
      cwd: root,
      prefix: [
        ...host.programOptions.prefix,
        "unshare",
        "--uts",
        "--mount",
        "sh",
        "-c",
        ENTER_HOST_SCRIPT,
        "sh",
        name,
        hostsFile,
      ],
      env: { METASRV_CONFIG_FILE: join(root, "meta.toml") },
    };
    return {
      start: (flags = [], extraOptions = {}) => startProgram("meta", flags, { ...options, ...extraOptions }),
      runMeta: (...flags) => runMeta(flags, options),
      async runMetactl(...args) {
        const loginFlags = ["--user", "root", "--password", PASSWORD];
        const { code, stdout, stderr } = await runMetactl([...args, ...loginFlags], options);
        expect(code, stderr).toBe(0);
        return stdout;
      },
    };
  }
  return { createMachine, publishDns };
}

test("the systemd unit is valid", () => {
  const unit = join(PROJECT_DIRECTORY, "deploy/systemd/raft-meta.service");
  expect(spawnSync("systemd-analyze", ["verify", unit], { encoding: "utf8" })).toMatchObject({
    status: 0,
    stderr: "",
  });
});

test("the config for systemd forms one cluster on three hosts", async () => {
  const hosts = createHosts(3);
  const site = createSite(readDeployFile("systemd/meta.toml"));
  site.publishDns(Object.fromEntries(hosts.map(({ id, address }) => [`meta${id}`, address])));
  const machines = hosts.map((host) => site.createMachine(host, `meta${host.id}`));
  await Promise.all(machines.map((machine) => machine.start().waitForOutput(STARTED_MESSAGE)));
  await machines[0].runMetactl("upsert", "--grpc-api-address=meta2:9191", "--key=a", "--value=1");
  expect(await machines[2].runMetactl("get", "--key=a")).toContain('"data":[49]');
});

test("the StatefulSet's pods find each other through late and changing DNS, and scale up and down", async () => {
  const objects = parseAllDocuments(readDeployFile("kubernetes/raft-meta.yaml")).map((document) =>
    document.toJS(),
  );
  const findObject = (kind) => objects.find((object) => object.kind === kind);
  const { serviceName, template } = findObject("StatefulSet").spec;
  const site = createSite(findObject("ConfigMap").data["meta.toml"]);
  const hosts = createHosts(5);
  const dnsRecords = {};
  function schedulePod(ordinal, host) {
    const name = `meta-${ordinal}`;
    const machine = site.createMachine(host, name);
    const args = template.spec.containers[0].args.map((arg) =>
      arg.replace("$(POD_NAME)", name).replace("$(POD_NAMESPACE)", "db"),
    );
    const publishDns = () =>
      site.publishDns(Object.assign(dnsRecords, { [`${name}.${serviceName}`]: host.address }));
    return { ...machine, publishDns, program: machine.start(args) };
  }

  const pods = [0, 1, 2].map((ordinal) => schedulePod(ordinal, hosts[ordinal]));
  const listMembers = async () =>
    (await pods[1].runMetactl("member-list")).match(/^meta-\d(?=\.meta-peers\.db\.svc:9191$)/gm);
  await Promise.all(pods.map((pod) => pod.program.waitForOutput("Not ready:")));
  for (const pod of pods) pod.publishDns();
  await Promise.all(pods.map((pod) => pod.program.waitForOutput(STARTED_MESSAGE)));
  await pods[0].runMetactl("upsert", "--key=a", "--value=1");

  pods[0].program.signal("SIGTERM");
  expect(await pods[0].program.exited).toMatchObject({ code: 0 });
  hosts[0].disconnect();
  for (const pod of [schedulePod(0, hosts[3]), schedulePod(3, hosts[4])]) {
    pod.publishDns();
    await pod.program.waitForOutput(STARTED_MESSAGE);
    expect(await pod.runMetactl("get", "--key=a")).toContain('"data":[49]');
  }
  expect(await listMembers()).toEqual(["meta-0", "meta-1", "meta-2", "meta-3"]);

  expect(await pods[1].runMeta("--leave-id", "3", "--leave-via", "localhost:28004")).toMatchObject({
    code: 0,
  });
  await waitUntil("three members", async () => (await listMembers()).length === 3);
});

test("the Dockerfile's build stage, run on the files of its build context, produces a working server", async () => {
  const { directory } = createEmptyCluster();
  const [source, app, binDirectory] = ["source", "app", "bin"].map((name) => join(directory, name));
  const patterns = readDeployFile("docker/Dockerfile.dockerignore").match(/(?<=^!).+/gm);
  const contextFiles = execFileSync("git", ["ls-files", "--", ...patterns], {
    cwd: PROJECT_DIRECTORY,
    encoding: "utf8",
  });
  for (const path of contextFiles.trim().split("\n"))
    cpSync(join(PROJECT_DIRECTORY, path), join(source, path));
  const [, buildStage] = readDeployFile("docker/Dockerfile").split(/^FROM .*$/m);
  for (const command of buildStage.match(/(?<=^RUN ).+/gm)) {
    execFileSync("sh", ["-c", command.replaceAll("/app", app)], {
      cwd: source,
      env: ENV_WITHOUT_NPM,
      stdio: "pipe",
    });
  }
  expect(existsSync(join(app, "node_modules/typescript"))).toBe(false);

  mkdirSync(binDirectory);
  symlinkSync(join(app, "bin/meta.cjs"), join(binDirectory, "meta"));
  const [container, clientHost] = createHosts(2);
  const site = createSite(readFileSync(join(source, "deploy/docker/meta.toml"), "utf8"));
  site.publishDns({ container: container.address });
  const metaProcess = site
    .createMachine(container, "container")
    .start(["--single", "--allow-unauthenticated"], { binDirectory });
  await metaProcess.waitForOutput(STARTED_MESSAGE);
  expect(await clientHost.runMetactl("upsert", ...container.grpcFlags, "--key=a", "--value=1")).toMatchObject(
    {
      code: 0,
    },
  );
});
