import subprocess
from contextlib import closing

import pytest

from mobstream.datadir import DataDir
from mobstream.intake.replay import settle
from mobstream.journal.records import Journal
from mobstream.model.ids import pseudonym
from mobstream.model.tables import table_names
from tests.support import dialects
from tests.support.field import at, contact, fix, join, lines, scan, stay
from tests.support.processes import MOBSTREAM, cli, exported, wait_until
from tests.support.searching import files_with, forms_of, spellings_of

MACS = [f"02:00:5e:10:aa:{number:02x}" for number in range(6)]


def day_of(day):
    events = [
        stay(at("09:00", day), mac.upper(), "A", 600) | {"user": "alice@example.org"}
        for mac in MACS
    ]
    events += [fix(at("10:00", day), mac, x=1, y=2) for mac in MACS]
    return lines(
        [
            *events,
            contact(at("11:00", day), MACS[0], MACS[1], 20),
            scan(at("11:00", day), MACS[0], {"A": -50}),
        ]
    )


def test_no_raw_id_is_in_any_file_log_or_message(tmp_path, service, mosquitto, subscriber):
    running = service()
    broken = [
        lines([join(5, MACS[0], "A"), join("09:00", MACS[1], "A") | {"ts": MACS[1]}]),
        MACS[2].encode(),
    ]
    mosquitto.publish([day_of(0), *broken, day_of(1)], f"mobstream/campus/in/{MACS[3]}")
    wait_until(lambda: subscriber.rows("windows"), "the window")
    needles = [b"alice", *(form for mac in MACS for form in spellings_of(mac))]
    assert files_with(tmp_path / "data", *needles) == []
    running.stop()
    assert "retention at campus: events 14 days, per-device results 120 days" in running.log
    sent = b"".join(
        m.topic.encode() + m.payload for m in subscriber.received if "/in/" not in m.topic
    )
    assert len(subscriber.rows("nodes")) == len(MACS)
    assert [needle for needle in needles if needle in sent + running.log.encode()] == []
    assert files_with(tmp_path / "data", *needles) == []


def test_forget_works_while_the_service_runs(tmp_path, service, mosquitto, subscriber):
    data, running = ["--data", tmp_path / "data"], service()
    mosquitto.publish([day_of(0), day_of(1)])
    wait_until(lambda: subscriber.rows("windows"), "the window")
    gone = cli("pseudonym", MACS[0].replace(":", "-"), *data).stdout.strip()
    assert gone in cli("export", "all", "--device", MACS[0], *data).stdout
    assert "from edges" in cli("forget", MACS[0], "--keep-out", *data).stdout
    assert files_with(tmp_path / "data", *forms_of(gone)) == []
    subscriber.received.clear()
    mosquitto.publish([day_of(2), day_of(3)])
    wait_until(lambda: len(subscriber.rows("windows")) == 2, "two more windows")
    running.stop()
    assert [row["nodes"] for row in subscriber.rows("windows")] == [5, 5]
    assert not any(gone.encode() in message.payload for message in subscriber.received)
    assert files_with(tmp_path / "data", *forms_of(gone)) == []


def with_accounts(day):
    """Two devices for each of three people."""
    return [
        stay(at("09:00", day), mac, "A", 3600) | {"account": f"Alice{n // 2}@example.org"}
        for n, mac in enumerate(MACS)
    ]


def stored_forms(folder, name):
    data = DataDir.open(folder)
    account = data.account(name, data.settings({}))
    return [*forms_of(pseudonym(account)), b"%d" % account, b"%x" % account]


def test_an_account_is_never_shown_and_can_be_forgotten_live(
    tmp_path, service, mosquitto, subscriber
):
    folder, running = tmp_path / "data", service()
    broken = join(5, MACS[0], "A") | {"account": "alice0@example.org"}
    mosquitto.publish([lines([broken, *with_accounts(0)]), lines(with_accounts(1))])
    wait_until(lambda: subscriber.rows("windows"), "the window")
    forms = stored_forms(folder, "alice0@example.org")
    assert files_with(folder, *forms)
    shown = "".join(exported(folder, table) for table in table_names())
    shown += cli("forget", "alice0@example.org", "--keep-out", "--data", folder).stdout
    mosquitto.publish([lines(with_accounts(2)), lines(with_accounts(3))])
    wait_until(lambda: len(subscriber.rows("windows")) == 3, "two more windows")
    running.stop()
    said = b"".join(m.payload for m in subscriber.received if "/in/" not in m.topic)
    said += (shown + running.log).encode()
    assert [form for form in (b"lice", *forms) if form in said] == []
    assert files_with(folder, b"lice0", b"lice1", b"example.org", *forms) == []
    assert len(exported(folder, "stays").splitlines()) == 4 * 3


@pytest.mark.parametrize("accounts", ["true", "false"])
def test_a_site_that_keeps_devices_names_keeps_no_accounts_name(tmp_path, accounts):
    folder, file = tmp_path / "data", tmp_path / "detail"
    options = [file, "--feed=radius", "--data", folder, "--set=privacy.pseudonymise=false"]
    options.append(f"--set=privacy.accounts={accounts}")
    packets = [dialects.packet("Stop", at("10:00"), mac, "A", elapsed_s=3600) for mac in MACS]
    file.write_bytes(dialects.detail([packets[0] | {"User-Name": "anonymous"}, *packets[1:]]))
    said = cli("check", *options).stdout
    assert ("with an account: 5 of 6" in said, "wren" in said) == (accounts == "true", False)
    cli("replay", *options)
    assert files_with(folder, MACS[0].encode())
    assert files_with(folder, b"wren", b"quillmoor") == []
    with closing(Journal(folder / "journal.db")) as journal:
        stored = {int(a) for record in journal.of_kind("assoc") for a in record.rows["account"]}
    assert len(stored - {0}) == (accounts == "true") == (folder / "pseudonym.key").exists()


def test_a_site_that_keeps_devices_names_starts_without_its_key(tmp_path):
    file, folder = tmp_path / "events", tmp_path / "data"
    file.write_bytes(lines(with_accounts(0)))
    cli("replay", file, "--data", folder, "--set=privacy.pseudonymise=false")
    (folder / "pseudonym.key").unlink()
    assert "only as a device" in cli("forget", "alice0@example.org", "--data", folder).stderr
    assert "cannot find the accounts" in cli("replay", file, "--data", folder).stderr
    unwritable = f"--set=privacy.key_file={file / 'key'}"
    assert "accounts are not used" in cli("replay", file, "--data", folder, unwritable).stderr


def test_results_that_wait_for_the_broker_are_forgotten_too(tmp_path, mosquitto, subscriber, start):
    data = ["--data", tmp_path / "data"]
    run = [*MOBSTREAM, "run", "--broker", mosquitto.url, *data]
    running = start(*run).wait_for("listening on")
    mosquitto.publish([day_of(0)])
    wait_until(lambda: subscriber.rows("positions"), "positions")
    mosquitto.stop()
    with closing(Journal(tmp_path / "data" / "journal.db")) as journal:
        settle(journal, until=int(at("24:00")) * 1000)
    running.wait_for("closed")
    gone = cli("pseudonym", MACS[0], *data).stdout.strip()
    cli("forget", gone, *data)
    mosquitto.start()
    wait_until(lambda: subscriber.rows("windows"), "the window")
    assert len(subscriber.rows("nodes")) == 5
    assert gone not in str(subscriber.rows("nodes"))


def test_device_topics_can_be_off_and_small_counts_are_not_published(
    service, mosquitto, subscriber
):
    running = service("privacy.device_topics=false")
    few = [stay(at("09:00", 1), name, "A", 600) for name in "abcd"]
    mosquitto.publish([day_of(0), lines(few), day_of(2)])
    wait_until(lambda: len(subscriber.rows("windows")) == 2, "the windows")
    running.stop()
    assert [(row["nodes"], row["edges"]) for row in subscriber.rows("windows")] == [
        (6, 15),
        (None, None),
    ]
    assert [m.topic for m in subscriber.received if "/out/device/" in m.topic] == []


def test_the_service_applies_retention(tmp_path, service, mosquitto):
    def days(table):
        return {
            line.split("2025-01-")[1][:2]
            for line in exported(tmp_path / "data", table, "csv").splitlines()[1:]
        }

    running = service("retention.events=1s", "retention.results=2s")
    mosquitto.publish([day_of(0), day_of(1)])
    running.wait_for("closed")
    wait_until(lambda: not days("nodes") and days("events") == {"07"}, "retention")
    assert days("windows") == days("building_hours") == {"06"}


@pytest.fixture
def certificates(tmp_path):
    def openssl(name, *more):
        make = [
            "openssl",
            "req",
            "-x509",
            "-newkey",
            "ec",
            "-pkeyopt",
            "ec_paramgen_curve:P-256",
            "-nodes",
        ]
        files = ["-keyout", f"{name}.key", "-out", f"{name}.pem", "-subj", f"/CN={name}"]
        subprocess.run([*make, *files, *more], cwd=tmp_path, check=True, capture_output=True)

    openssl("ca")
    signed = ["-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
    openssl("server", *signed, "-addext", "subjectAltName=IP:127.0.0.1")
    openssl("client", *signed)
    return "".join(
        f"{option} {tmp_path / name}\n"
        for option, name in (
            ("cafile", "ca.pem"),
            ("certfile", "server.pem"),
            ("keyfile", "server.key"),
        )
    )


def test_tls_is_verified_and_a_password_is_never_shown(
    tmp_path, certificates, start_mosquitto, start
):
    users, secret = tmp_path / "users", tmp_path / "secret"
    subprocess.run(["mosquitto_passwd", "-b", "-c", users, "service", "hunter2"], check=True)
    port = start_mosquitto(f"{certificates}password_file {users}").port
    run = [
        "run",
        "--data",
        tmp_path / "data",
        "--set=mqtt.username=service",
        f"--set=mqtt.password_file={secret}",
    ]
    trusting = [f"--set=mqtt.ca_file={tmp_path / 'ca.pem'}", "--broker"]
    secret.write_text("hunter3\n")
    said = [
        cli(*run, "--broker", f"mqtts://127.0.0.1:{port}", status=1).stderr,
        cli(*run, *trusting, f"mqtts://localhost:{port}", status=1).stderr,
        cli(*run, *trusting, f"mqtts://127.0.0.1:{port}", status=1).stderr,
    ]
    assert ["is not trusted" in text for text in said] == [True, True, False]
    assert "refused the login" in said[2]
    secret.write_text("hunter2\n")
    running = start(*MOBSTREAM, *run, *trusting, f"mqtts://127.0.0.1:{port}").wait_for(
        "listening on"
    )
    running.stop()
    assert "hunter" not in "".join(said) + running.log
    assert files_with(tmp_path / "data", b"hunter") == []


def test_a_client_certificate_logs_in(tmp_path, certificates, start_mosquitto, start):
    port = start_mosquitto(
        f"{certificates}require_certificate true\nuse_identity_as_username true"
    ).port
    files = {"ca_file": "ca.pem", "cert_file": "client.pem", "key_file": "client.key"}
    options = [f"--set=mqtt.{key}={tmp_path / name}" for key, name in files.items()]
    options += ["--broker", f"mqtts://127.0.0.1:{port}"]
    running = start(*MOBSTREAM, "run", "--data", tmp_path / "data", *options).wait_for(
        "listening on"
    )
    cli("simulate", "--devices=10", "--days=2", *options)
    running.wait_for("closed 2025-01-06").stop()
