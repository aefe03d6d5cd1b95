"""What each setting means, in Markdown, under the headings of docs/settings.md.

`make docs` joins these to the keys and defaults of `config.Settings`. No command imports this.
"""

_OF_THE_PAPER = "[`dynamic-node2vec`](embedding.md#the-dynamic-node2vec-method)"

MEANINGS: dict[str, dict[str, str]] = {
    "Site and windows": {
        "site": "The second level of every topic",
        "timezone": "An IANA name. Windows follow its clock. Until it is set, a time with no"
        " offset is rejected",
        "window.length": "Divides a day, or is a whole number of days up to 14",
        "window.grace": "How long after its end a window waits for stragglers, in event time",
        "inventory": "The [list of APs](events.md#the-inventory). `inventory=` stops using one",
        "limits.new_devices": "The most [new devices in one window](operations.md#limits)",
    },
    "Stays and contacts": {
        "stays.timeout": "A stay ends this long after its last event. A [feed](feeds.md) may have"
        " its own",
        "contacts.radius_m": "Reach of a GPS contact",
        "contacts.indoor_radius_m": "Reach of a contact by fingerprint, on one floor",
        "contacts.hold": "How long a fix or a scan stands for the device's position",
        "contacts.min_duration": "Inferred edges with less contact in the window are left out",
        "contacts.max_neighbours": "A pair is kept if it is among either device's strongest that"
        " many",
        "contacts.leave_out": "[Roles](events.md#roles) whose stays make no contacts: `fixed`,"
        " `passer-by`",
    },
    "Analyses": {
        "analyses": "The optional ones to run: [groups](groups.md), [signals](signals.md),"
        " [routing](routing.md) and [alerts](alerts.md). `[]` leaves graph, embedding, positions"
        " and occupancy",
        "embedding.method": f"Or the paper's method, {_OF_THE_PAPER}",
        "embedding.provisional": "How often [provisional scores](results.md#provisional-scores)"
        " are made. `0` is never",
        "positioning.estimator": "Or `knn`; see [positioning](positioning.md)",
        "positioning.k": "How many neighbours make a position",
        "positioning.weighted": "Whether nearer neighbours count for more",
        "positioning.angles": "How many of the eight 45° headings `knn` averages, where scans have"
        " a heading",
        "positioning.aps": "Use only these APs",
        "positioning.gather": "[Reports from several APs](live-positions.md) within this time make"
        " one scan. `0` turns it off",
        "positioning.tracking": "Smooth each device's positions, and learn its signal offset",
    },
    "The paper's embedding": {
        "embedding.walks": "Walks from each device",
        "embedding.walk_length": "Devices in a walk, the first included",
        "embedding.p": "A higher value makes a step back rarer",
        "embedding.q": "A lower value sends walks further afield",
        "embedding.context": "The most steps between two devices that count as visited together",
        "embedding.dimensions": "The numbers in a vector",
        "embedding.lambda": "λ, the penalty on the size of the vectors",
        "embedding.tau": "τ, the pull towards the previous window",
        "embedding.gamma": "γ, the pull of the two factors towards each other",
        "embedding.passes": "Times that each factor is solved for",
    },
    "Alerts and routes": {
        "alerts.budget": "The share of ordinary device-days that may raise an alert. Thresholds"
        " follow from it",
        "delivery.webhook": "An address that is sent each alert as JSON",
        "delivery.alertmanager": "Alertmanager's address, such as `http://127.0.0.1:9093`",
        "delivery.token_file": "A file with a bearer token for both",
        "routing.members": "The devices that run a [DTN router](routing.md#what-is-published)",
        "routing.gateways": "The devices that only receive",
        "routing.places": "Destinations besides devices: buildings, APs, GPS cells, `group:N` for"
        " one [group](groups.md), or `group:*` for all",
    },
    "Privacy": {
        "privacy.pseudonymise": "Device ids become keyed pseudonyms before anything is written",
        "privacy.key_file": "Made on first start, mode 0600. Two directories with one key give the"
        " same pseudonyms",
        "privacy.exclude_devices": "Devices that are"
        " [never recorded](privacy.md#collecting-and-publishing-less)",
        "privacy.exclude_places": "APs or buildings where nothing is recorded",
        "privacy.keep_names": "Devices that are not pseudonymised",
        "privacy.device_topics": "Whether results about single devices are published",
        "privacy.min_count": "Smaller counts of devices are withheld from aggregates",
        "retention.events": "[How long](privacy.md) events are kept",
        "retention.results": "How long per-device results are kept; at least as long as events",
    },
    "MQTT": {
        "mqtt.broker": "As `--broker`: `mqtt://host:1883`, or `mqtts://host:8883` for TLS, which"
        " is always verified",
        "mqtt.protocol": "`5`, `3.1.1`, or `auto`, which tries 5 first",
        "mqtt.username": "The login",
        "mqtt.password_file": "A file with its password",
        "mqtt.password": "The password itself. Give it as `MOBSTREAM_MQTT_PASSWORD`, since other"
        " users can see a command line",
        "mqtt.ca_file": "Certificates to trust",
        "mqtt.cert_file": "A client certificate",
        "mqtt.key_file": "Its unencrypted key",
    },
    "HTTP": {
        "http.host": "The address to listen on. Any but loopback needs a token",
        "http.port": "Unset, a free port is used if 8750 is taken. `0` always takes a free one",
        "http.token_file": "A file with the [token](http.md#access) for aggregates",
        "http.token": "That token itself, only as `MOBSTREAM_HTTP_TOKEN`",
        "http.device_token_file": "A file with the token that also opens per-device data. Unset,"
        " the first start makes `http-device.token` in the data directory",
        "http.device_token": "That token itself, only as `MOBSTREAM_HTTP_DEVICE_TOKEN`",
        "http.allowed_hosts": "Host names to answer to, besides loopback's",
        "http.floor_plans": "A CSV of [floor plans](dashboard.md#floor-plans)",
        "http.stuck_after": "How long a part may stand still before [`/healthz`](http.md#health)"
        " fails",
    },
    "Feeds, sites and processes": {
        "feeds": "A table `[feeds.NAME]` for each [feed](feeds.md#settings-of-a-feed)",
        "cluster.addresses": "`host:port` of every process of a [cluster](cluster.md#a-cluster)."
        " They must be private addresses",
        "cluster.process": "This process's place in that list, from 0",
        "cluster.owner": "The process that takes in, closes and stores the site",
    },
}

WHEN_UNSET = {
    "timezone": "UTC",
    "positioning.k": "chosen",
    "positioning.angles": "`3`",
    "positioning.aps": "all",
    "privacy.key_file": "`pseudonym.key` in the data directory",
    "mqtt.ca_file": "the system's",
    "http.port": "`8750`",
}
"""What stands in for a setting that has no value of its own, if anything does."""
