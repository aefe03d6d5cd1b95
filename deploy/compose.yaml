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
      # One process, which opens no cluster port whatever mobstream.toml says.
      MOBSTREAM_CLUSTER_ADDRESSES: "[]"
      MOBSTREAM_HTTP_HOST: 0.0.0.0
      MOBSTREAM_HTTP_TOKEN_FILE: /run/secrets/http.token
      MOBSTREAM_HTTP_DEVICE_TOKEN_FILE: /run/secrets/http-device.token
    secrets: [mqtt-password, ca.crt, pseudonym.key, http.token, http-device.token]
    # Never publish a cluster's port: whoever reaches it can run code in the service.
    ports:
      - "${HTTP_BIND:-127.0.0.1}:8750:8750"
    healthcheck:
      test: mobstream status || exit 1
      start_period: 1m
    volumes:
      - ./mobstream.toml:/etc/mobstream/mobstream.toml:ro
      # - ./aps.csv:/etc/mobstream/aps.csv:ro
      - data:/var/lib/mobstream
    tmpfs: ["/tmp:mode=1777"]
    networks: [inside, dashboard]

networks:
  inside:
    internal: true
  # It publishes the port, and gives no way out. Delivering alerts needs `outside` in its place.
  dashboard:
    driver_opts:
      com.docker.network.bridge.enable_ip_masquerade: "false"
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
  http.token:
    file: secrets/http.token
  http-device.token:
    file: secrets/http-device.token
