# One site and its broker. First: ./make-secrets.sh secrets
name: mobstream

x-confined: &confined
  restart: unless-stopped
  read_only: true
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  # Time for the service to drain, and for the broker to save a long queue.
  stop_grace_period: 2m
  logging:
    driver: local

services:
  mosquitto:
    <<: *confined
    image: eclipse-mosquitto:2.0
    user: "1883:1883"
    ports:
      - "${MQTT_BIND:-127.0.0.1}:8883:8883"
    volumes:
      - ./mosquitto:/mosquitto/config:ro
      - ./secrets/broker:/mosquitto/secrets:ro
      - queue:/mosquitto/data
    networks: [inside, outside]

  mobstream:
    <<: *confined
    image: mobstream:local
    pull_policy: build
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    depends_on: [mosquitto]
    environment:
      MOBSTREAM_CONFIG: /etc/mobstream/mobstream.toml
      MOBSTREAM_MQTT_BROKER: mqtts://mosquitto:8883
      MOBSTREAM_MQTT_PASSWORD_FILE: /run/secrets/mqtt-password
      MOBSTREAM_MQTT_CA_FILE: /run/secrets/ca.crt
      MOBSTREAM_PRIVACY_KEY_FILE: /run/secrets/pseudonym.key
    secrets: [mqtt-password, ca.crt, pseudonym.key]
    volumes:
      - ./mobstream.toml:/etc/mobstream/mobstream.toml:ro
      # - ./aps.csv:/etc/mobstream/aps.csv:ro
      - data:/var/lib/mobstream
    tmpfs: ["/tmp:mode=1777"]
    networks: [inside]

networks:
  # The service can reach the broker and nothing else.
  inside:
    internal: true
  outside:

volumes:
  data:
  queue:

secrets:
  mqtt-password:
    file: secrets/mobstream.password
  ca.crt:
    file: secrets/ca.crt
  pseudonym.key:
    file: secrets/pseudonym.key
