#!/bin/bash
# Sends motord's alarms to phones through ntfy, each change once. Arguments go to mosquitto_sub.
set -euo pipefail

: "${NTFY_URL:?set it to the address of the ntfy server}"
: "${NTFY_TOPIC:?set it to the topic that the phones subscribe to}"
: "${STATE_DIRECTORY:?set it to a directory for the record of sent notifications}"
export NTFY_TOPIC

# From "TOPIC RETAINED PAYLOAD" lines to "TOPIC DELAY_S PAYLOAD" lines. A payload with a delay is
# handled only if no other line for its topic arrives first. One process filters the conditions,
# which every motor repeats each 5 s.
read -r -d '' schedule <<'JQ' || true
def parse_time: sub("\\.[0-9]+"; "") | fromdateiso8601;
# A difference of the node's own timestamps, so that its clock need not agree with this one.
def get_validity_s: try ([(.valid_until | parse_time) - (.time | parse_time), 3600] | min) catch 0;

foreach (inputs | split("\t")) as $fields ({};
    $fields[0] as $topic | ($fields[2:] | join("\t")) as $text
    | ($text | try fromjson catch null | objects // {}) as $payload
    | ($topic | split("/")) as $levels
    | if $levels[2:] == ["bridge"] then
        .lines = [select($text == "0") | ["motord/\($levels[1])/status", 0, {online: false}]]
    elif $levels[2:] == ["status"] and $payload.online == true then
        # A retained status may be left from a dead node, so only a live one proves it online.
        .lines = [
            (select($fields[1] == "0") | [$topic, 0, $text]),
            ($payload | get_validity_s | select(. > 0) | [$topic, ., {online: false}])
        ]
    elif $levels[3:] == ["condition"] and $text != "" then
        ($payload.monitor == "failure") as $has_failed
        | if .failed[$topic] == $has_failed then .lines = [] else
            .failed[$topic] = $has_failed
            | .lines = [[$topic, (if $has_failed then $failure_delay_s else 0 end), {$has_failed}]]
        end
    else del(.failed[$topic]) | .lines = [[$topic, 0, $text]] end;
    .lines[] | map(tostring) | join("\t"))
JQ

# From a payload and the key last sent for its topic: a new key and a notification, or nothing.
read -r -d '' compose <<'JQ' || true
def rounded: if . == null then "?" elif . == 0 then 0
    else pow(10; [2 - (fabs | log10 | floor), 0] | max) as $scale | (. * $scale | round) / $scale end;
# A ratio in percent, as in motord's log: one decimal, or two below 1 %.
def format_percent: if . == null then "?" else
    (if . != 0 and fabs < 0.01 then 2 else 1 end) as $decimals
    | pow(10; $decimals) as $scale | (100 * fabs * $scale | round) as $scaled
    | (if . < 0 then "-" else "" end)
        + "\($scaled / $scale | floor).\($scaled % $scale + $scale | tostring | .[1:]) %" end;
def format_evidence: (.unit == "ratio" and .name != "kurtosis") as $is_percentage
    | def format_value: if $is_percentage then format_percent else rounded end;
    "\(.name) \(.value | format_value)\(if .unit == "ratio" then "" else " " + .unit end)"
    + (if .frequency_hz then " at \(.frequency_hz | rounded) Hz" else "" end)
    + " (limit \(.limit | format_value))";

if has("online") then
    ($topic | split("/")[1]) as $node
    | if .online and .config_rejected then {
        key: "config_rejected", title: "\($node): config refused", priority: 3,
        message: "It runs its last working config. See motord status."}
    elif .online then {
        key: true, title: "\($node): online", priority: 2, is_old: true,
        message: "Motor monitoring has resumed."}
    else {
        key: false, title: "\($node): offline", priority: 4,
        message: "The condition of its motors is unknown."} end
elif has("has_failed") then
    ($topic | split("/") | "\(.[2]) on \(.[1])") as $motor
    | {key: .has_failed} + if .has_failed then {
        title: "\($motor): not monitored", priority: 4,
        message: "Its source or sensors have failed. See motord status."}
    else {
        title: "\($motor): monitored again", priority: 2, is_old: true,
        message: "Its source and sensors work again."} end
else
    select(.raised_at and .shelved_until == null)
    | {disabled: "switched off in the config", "end": "ended by an operator",
        accept: "accepted by an operator", repaired: "marked as repaired"}[.end_reason // ""] as $ending
    | {
        key: [.raised_at, .level],
        is_old: (.acknowledged and (.active | not)),
        title: "\(.motor) on \(.node): \(.title), \(.level // $ending // "cleared")",
        message: [if .active then .advice else "Raised at \(.raised_at)." end, (.evidence[] | format_evidence)]
            | join("\n"),
        priority: {alarm: 5, warning: 3, cleared: 2}[.level // "cleared"]
    }
end
| (.key | tojson) as $key
| select($key != $sent and (.is_old and $sent == "" | not))
| $key, ({topic: env.NTFY_TOPIC, title, message, priority} | tojson)
JQ

# The topic and the token are secrets, so neither goes on a command line.
send() {
    curl --silent --show-error --max-time 20 --output /dev/null --write-out '%{http_code}' \
        --header @<(printf '%s\n' "${NTFY_TOKEN:+Authorization: Bearer $NTFY_TOKEN}") \
        --data-binary @- --url "$NTFY_URL" <<<"$1" || true
}

# Sends the notification for payload $3 of topic $2, unless state file $1 shows that it was sent.
notify_change() {
    local sent update status
    sent=$(cat "$1" 2>/dev/null || true)
    update=$(jq --raw-output --arg topic "$2" --arg sent "$sent" "$compose" <<<"$3") ||
        { echo "skipped a message that is not a valid motord payload" >&2; return; }
    [ -n "$update" ] || return 0
    while status=$(send "${update#*$'\n'}") && [ "$status" != 200 ]; do
        echo "delivery to ntfy failed (HTTP status $status)" >&2
        # These errors are permanent, and a retry would block later notifications.
        case $status in 400 | 413) return ;; esac
        sleep "${RETRY_S:-10}"
    done
    echo "${update%%$'\n'*}" >"$1"
}

# Sets now_s to the seconds since boot, which a step of the wall clock does not change.
read_uptime() {
    IFS=. read -r now_s _ </proc/uptime
}

# Handles the output of $schedule. The timers exclude the time spent in notify_change, during
# which the line that cancels one may be waiting in the pipe.
handle_lines() {
    local -A deadlines_s=() topics=() payloads=()
    local line='' chunk now_s previous_s elapsed_s=0 checked_s=0 read_status key topic delay_s payload
    while true; do
        read_uptime
        previous_s=$now_s read_status=0
        IFS= read -r -t 1 chunk || read_status=$?
        read_uptime
        elapsed_s=$((elapsed_s + now_s - previous_s))
        line+=$chunk
        if ((read_status == 0)); then
            IFS=$'\t' read -r topic delay_s payload <<<"$line"
            line='' key=$(sha256sum <<<"$topic" | cut -c 1-32)
            if [[ $delay_s =~ ^[1-9][0-9]*$ ]]; then
                deadlines_s[$key]=$((elapsed_s + delay_s)) topics[$key]=$topic payloads[$key]=$payload
            else
                unset "deadlines_s[$key]"
                notify_change "$STATE_DIRECTORY/$key" "$topic" "$payload"
            fi
        elif ((read_status <= 128)); then
            return # End of input; a higher status is the timeout.
        fi
        ((elapsed_s > checked_s)) || continue
        checked_s=$elapsed_s
        for key in "${!deadlines_s[@]}"; do
            ((elapsed_s > ${deadlines_s[$key]})) || continue
            unset "deadlines_s[$key]"
            notify_change "$STATE_DIRECTORY/$key" "${topics[$key]}" "${payloads[$key]}"
        done
    done
}

mosquitto_sub "$@" -q 1 -F '%t\t%r\t%p' -t 'motord/+/+/alarm/+' -t 'motord/+/+/condition' \
    -t 'motord/+/status' -t 'motord/+/bridge' |
    jq --null-input --raw-input --raw-output --unbuffered \
        --argjson failure_delay_s "${FAILURE_DELAY_S:-30}" "$schedule" |
    handle_lines
