#!/bin/sh
# Makes a password for each user in mosquitto/acl, the pseudonym key, the HTTP tokens and the
# broker's certificate. What exists is kept, so delete a file to have it made anew. Needs only openssl.
set -eu

usage() {
    echo "usage: $0 FOLDER [NAME...]   (names or addresses by which clients reach the broker)" >&2
    exit 2
}
case ${1:--} in -*) usage ;; esac
folder=$1
shift
names=DNS:mosquitto,DNS:localhost,IP:127.0.0.1
for name; do
    case $name in
    '' | -* | *[!A-Za-z0-9.:-]*) usage ;;
    *:*) names=$names,IP:$name ;;
    *[!0-9.]*) names=$names,DNS:$name ;;
    *) names=$names,IP:$name ;;
    esac
done
users=$(awk '$1 == "user" { print $2 }' "$(dirname "$0")/mosquitto/acl")

# The folder keeps others out. Files that Compose mounts keep their owner and mode, and must be
# readable by the containers' users.
umask 022
mkdir -p "$folder"
chmod 700 "$folder"
cd "$folder"
mkdir -p broker
trap 'rm -f draft request.cnf request.csr' EXIT

random() {
    [ -s "$1" ] || { openssl rand -hex 32 >draft && mv draft "$1" && echo "made $folder/$1"; }
}
quietly() {
    said=$("$@" 2>&1) || { echo "$said" >&2 && exit 1; }
}

random pseudonym.key
random http.token
random http-device.token
for user in $users; do
    random "$user.password"
done

# The format of `mosquitto_passwd -H sha512`. A slow hash adds nothing to 256 random bits.
for user in $users; do
    salt=$(openssl rand -base64 9)
    hash=$(printf %s "$(cat "$user.password")$salt" | openssl dgst -sha512 -binary | openssl base64 -A)
    echo "$user:\$6\$$(printf %s "$salt" | openssl base64 -A)\$$hash"
done >draft
mv draft broker/passwords

if [ -s broker/server.crt ]; then
    [ $# -eq 0 ] || echo "kept $folder/broker/server.crt; delete it to change its names" >&2
    exit 0
fi
cat >request.cnf <<END
[req]
distinguished_name = subject
[subject]
[authority]
basicConstraints = critical, CA:TRUE, pathlen:0
keyUsage = critical, keyCertSign, cRLSign
subjectKeyIdentifier = hash
[server]
basicConstraints = critical, CA:FALSE
keyUsage = critical, digitalSignature, keyEncipherment
extendedKeyUsage = serverAuth
authorityKeyIdentifier = keyid
subjectAltName = $names
END
if [ ! -s ca.crt ]; then
    quietly openssl req -config request.cnf -x509 -extensions authority -sha256 -days 3650 \
        -subj "/CN=mobstream CA" -newkey rsa:2048 -nodes -keyout ca.key -out ca.crt
    chmod 600 ca.key
    echo "made $folder/ca.crt"
fi
quietly openssl req -config request.cnf -new -subj "/CN=mobstream broker" \
    -newkey rsa:2048 -nodes -keyout broker/server.key -out request.csr
chmod 644 broker/server.key
quietly openssl x509 -req -in request.csr -CA ca.crt -CAkey ca.key -sha256 -days 825 \
    -set_serial "0x$(openssl rand -hex 16)" -extfile request.cnf -extensions server \
    -out broker/server.crt
echo "made $folder/broker/server.crt for $names, valid for 825 days"
