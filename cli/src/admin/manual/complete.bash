# shellcheck shell=bash

# _muster_complete WORD OPERANDS PASSES_ARGUMENTS OPTIONS
# WORD is what readline will replace. The caller's array `sources` maps each form of an option with a value, such as -p,
# --partition and --partition=, to a source: "unknown", "files", "programs", or a command that prints the choices.
# OPERANDS is a source too.
# shellcheck disable=SC2154
_muster_complete() {
    local line=${COMP_LINE:0:COMP_POINT} words word source='' operands=0
    # COMP_WORDS is also split at = and :.
    read -ra words <<<"$line"
    [[ $line != *[[:space:]] ]] || words+=('')
    for word in "${words[@]:1:${#words[@]}-2}"; do
        if [[ $source ]]; then
            source=''
        elif [[ $word != -* ]]; then
            operands=$((operands + 1))
        elif [[ $word != *=* ]]; then
            source=${sources["$word"]-}
        fi
    done

    local current=${words[-1]} head=''
    if ((operands > 0)) && [[ $3 == true ]]; then
        source=files
    elif [[ $source ]]; then
        :
    elif [[ $current == --*=* ]]; then
        head=${current%%=*}=
        source=${sources["$head"]-unknown}
    elif [[ $current == -* ]]; then
        source="echo $4"
    elif ((operands == 0)) || [[ $2 != echo* ]]; then
        source=$2
    fi

    local command choices=() choice kept=${current%"$1"}
    COMPREPLY=()
    case $source in
    '' | unknown) ;;
    files) compopt -o default 2>/dev/null ;;
    programs)
        compopt -o default 2>/dev/null
        [[ $current == */* ]] || mapfile -t choices < <(compgen -c -- "$current")
        ;;
    *)
        read -ra command <<<"$source"
        read -rd '' -a choices < <("${command[@]}" 2>/dev/null)
        # A list goes on after its last comma.
        [[ $current != *,* ]] || head=${current%,*},
        ;;
    esac
    for choice in "${choices[@]}"; do
        choice=$head$choice
        [[ $choice != "$current"* ]] || COMPREPLY+=("${choice#"$kept"}")
    done
    [[ ${COMPREPLY[0]-} != *= ]] || compopt -o nospace 2>/dev/null
    return 0
}
