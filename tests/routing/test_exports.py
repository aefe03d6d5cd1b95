import pytest

from mobstream.cli.main import parser, run_command
from mobstream.errors import UserError
from mobstream.routing import exports, node_list
from mobstream.study.contacts import read_contacts
from tests.routing.sites import chain
from tests.support.field import at, contact, stay
from tests.support.processes import cli

ROUTING = "analyses=routing"


def test_the_one_gets_each_contact_up_and_down_once(field, tmp_path):
    events = [stay("23:00", device, "A", 7200) for device in ("a", "=b,")]
    events += [contact("23:30", "a", "=b,", 60), contact("23:30:00.5", "a", "c", 10)]
    data = ["--data", field(ROUTING, "privacy.pseudonymise=false").replay(events).data.path]
    assert cli("routes", "export", "one", *data).stdout.splitlines() == [
        "82800 CONN 0 1 up",
        "84600.500 CONN 1 2 up",
        "84610.500 CONN 1 2 down",
        "90000 CONN 0 1 down",
    ]
    (tmp_path / "nodes.csv").write_text(cli("routes", "export", "nodes", *data).stdout)
    assert node_list.read_nodes(tmp_path / "nodes.csv") == {"1": "=b,", "2": "a", "3": "c"}


def test_ion_gets_the_regular_contacts_of_the_next_local_day(field):
    events = [contact(at("09:30", day), "a", "b", 3600) for day in range(3)]
    events.append(contact("15:00", "a", "c", 600))
    site = field(ROUTING, "timezone=Europe/Berlin").replay(events)
    contacts = read_contacts(site.data.path, devices=["b", "a", "c"])
    # Three days of weight 1, 0.91 and 0.82, against a doubt of 0.25; for half of each hour.
    span = "2025/01/09-09:00:00 2025/01/09-11:00:00"
    assert list(exports.contact_plan(contacts.predicted(), [7, 5, 9], 1000, local=7)) == [
        f"a contact {span} 5 7 500 0.92\n",
        f"a contact {span} 7 5 500 1.00\n",
        f"a range {span} 5 7 1\n",
    ]
    assert len(contacts.predicted(confidence=0.2)) == 2
    assert len(contacts.predicted(confidence=1)) == 0


def test_every_first_hop_is_certain_since_ion_takes_no_other(field, capsys, caplog):
    caplog.set_level("INFO", "mobstream")
    data = field(ROUTING, "privacy.pseudonymise=false").replay(chain(3, "abc")).data.path

    def certain(*options):
        run_command(parser().parse_args(["routes", "export", "ion", f"--data={data}", *options]))
        lines = [line.split() for line in capsys.readouterr().out.splitlines()]
        return {line[4] + line[5]: line[7] == "1.00" for line in lines if line[1] == "contact"}

    assert certain() == {"12": True, "21": True, "23": True, "32": True}
    assert "heapWords 250300 and wmSize 5008000" in caplog.text
    assert certain("--node=2") == {"12": False, "21": True, "23": True, "32": False}
    assert certain("--node=1", "--hours=1") == {}
    assert "node 1 has no contact" in caplog.text
    with pytest.raises(UserError, match="no node 4"):
        certain("--node=4")


def test_a_weekend_is_predicted_from_weekends(field):
    events = [contact(at("10:00", day), "a", "b" if day % 7 < 5 else "c", 600) for day in range(12)]
    contacts = read_contacts(field(ROUTING).replay(events).data.path, devices=["a", "b", "c"])
    assert contacts.predicted()[["a", "b"]].tolist() == [(0, 2)]


@pytest.mark.parametrize(
    "content",
    [b"", b"a,b\n1,x", b"node,device\n", b"node,device\n1", b"node,device\n1,x\n2,x", b"\xff"],
)
def test_a_bad_list_of_nodes_is_refused(tmp_path, content):
    (tmp_path / "nodes.csv").write_bytes(content)
    with pytest.raises(UserError, match=r"nodes\.csv"):
        node_list.read_nodes(tmp_path / "nodes.csv")


@pytest.mark.parametrize("names", [["heron"], ["0"], ["1", "01"], ["9" * 30]])
def test_exports_need_numbered_nodes(names):
    with pytest.raises(UserError, match="whole number"):
        node_list.numbers_of(names)
