# Turns a program's --help into a man page. Takes `command`, such as "warmpath up", and `version`.

function escape(text) {
    gsub(/\\/, "\\\\e", text)
    gsub(/-/, "\\\\-", text)
    gsub(/'/, "\\\\(aq", text)
    gsub(/`/, "\\\\(ga", text)
    return (text ~ /^\./ ? "\\&" : "") text
}

function put(line) { body = body line "\n" }

function end_block() {
    if (verbatim)
        put(".EE")
    verbatim = 0
}

function begin_section(name) {
    end_block()
    put(".SH " name)
    section = name
    is_fresh = 1
}

function begin_item(tag) {
    end_block()
    put(".TP\n\\fB" escape(tag) "\\fR")
}

BEGIN {
    page = command
    gsub(/ /, "-", page)
    if (page != command)
        related = "\\fB" escape(substr(command, 1, index(command, " ") - 1)) "\\fR(1)"
}

/^Usage: / {
    begin_section("SYNOPSIS")
    sub(/^Usage: /, "  ")
}

/^$/ {
    end_block()
    is_paragraph = 1
    next
}

/^[A-Z][A-Za-z ]*:$/ {
    begin_section(toupper(substr($0, 1, length($0) - 1)))
    next
}

section == "OPTIONS" && /^  -/ {
    initial = match($0, /  \(default .*\)$/) ? substr($0, RSTART + 1) : ""
    begin_item(substr($0, 3, length($0) - 2 - (initial == "" ? 0 : RLENGTH)))
    body = substr(body, 1, length(body) - 1) escape(initial) "\n"
    is_fresh = 0
    next
}

section == "OPTIONS" && /^      / {
    put(escape(substr($0, 7)))
    next
}

section == "COMMANDS" && /^  [a-z]/ {
    begin_item($1)
    related = related (related == "" ? "" : ",\n") "\\fB" escape(page "-" $1) "\\fR(1)"
    sub(/^  [^ ]+ +/, "")
    put(escape($0))
    is_fresh = 0
    next
}

{
    if (section == "SYNOPSIS" && !/^ /)
        begin_section("DESCRIPTION")
    if (is_paragraph && !is_fresh)
        put(".PP")
    is_paragraph = is_fresh = 0
    if (/^ / && !verbatim++)
        put(".EX")
    if (!/^ /)
        end_block()
    if (section == "DESCRIPTION")
        description = description (description == "" ? "" : " ") $0
    put(escape(verbatim ? substr($0, 3) : $0))
}

END {
    end_block()
    sub(/\.( .*)?$/, "", description)
    printf ".nr HY 0\n.TH %s 1 \"\" \"Warmpath %s\"\n.ad l\n", escape(toupper(page)), version
    printf ".SH NAME\n%s \\- %s\n%s", escape(page), escape(description), body
    if (related != "")
        printf ".SH SEE ALSO\n%s\n", related
}
