#!/bin/sh
# Runs blksp-bench as a user would. Usage: command_line.sh PROGRAM PART, where PART
# names one of the test_ functions.
set -eu
program=$1
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset BLKSP_TUNING
export XDG_CONFIG_HOME="$scratch/config"

fail() {
    echo "FAILED: blksp-bench $last: $1"
    cat out err
    exit 1
}

# bench STATUS ARGUMENT...: runs the program, and keeps its output in `out` and `err`.
bench() {
    wanted=$1
    shift
    last=$*
    status=0
    "$program" "$@" >out 2>err || status=$?
    [ "$status" = "$wanted" ] || fail "exit status $status, not $wanted"
}

# has FILE COUNT PATTERN
has() {
    found=$(grep -cE -- "$3" "$1" || true)
    [ "$found" = "$2" ] || fail "$found lines of $1 match '$3', not $2"
}

need_device() {
    bench 0 devices
    if ! grep -qE '^backend +[a-z]+ +present' out; then
        echo "skipped: no device"
        exit 77
    fi
}

# refused CAUSE ARGUMENT...
refused() {
    cause=$1
    shift
    bench 2 "$@"
    has err 1 "$cause"
    has out 0 .
}

test_usage() {
    for help in --help -h help; do
        bench 0 $help
        has out 1 '^Usage:'
    done
    bench 0 devices
    has out 2 '^backend +(cuda|opencl) +(present|absent: .+)$'
    has out 4 '^peer +[A-Za-z-]+ +(present|absent: .+)$'
    bench 0 run --list matmul convert
    has out 18 .
    bench 0 run --list 'weights-*-d50' convert to_dense
    has out 5 .

    refused 'name a command'
    refused "'multiply' is not one of" multiply
    refused "no workload is called 'wieghts'" run wieghts
    refused "unrecognized option '--fast'" run --fast
    refused "'--block' requires an argument" run --block
    refused '--save needs a value' matmul a.mtx --save --json
    refused "--block: '48' is not a power of two" run --block 48
    refused "--block: '2x' is not" run --block 2x
    refused "--density: '10' is not a share" run --density 10
    refused "--shape: '64x64' is not MxNxK" run --shape=64x64
    refused "--form: 'tc' is not one of" run --form ta,tc
    refused "--dtype: 'i32' is not one of" run --dtype i32
    refused "--repeats: '0' is not" run --repeats 0
    refused "'--json' doesn't allow an argument" run --json=yes
    refused '--save is not an option of run' run --save c.npy
    refused "--budget: '0' is not a time" tune --budget 0
    refused 'only products and attention' tune convert
    refused 'one or two files' matmul
    refused "no case is called 'widt'" sweep width widt
    refused '--block is not an option of sweep' sweep --block 64
    refused "--worst: '0' is not" sweep --worst 0

    bench 0 sweep --list
    has out 382 '^[a-z0-9-]+ +--shape '
    cut -d ' ' -f 1 out | sort | uniq -d >repeated
    has repeated 0 .
    bench 0 sweep --list width-b16-n1 'ragged-*-c-plus1' --size small
    has out 1 '^width-b16-n1 +--shape 4096x1x4096 '
    has out 4 '^ragged-.* --shape 1025x1025x1025 .* --sparse c '
    has out 5 .

    bench 1 run small --device opencl:999
    has err 1 'opencl:999'
}

test_run() {
    need_device
    quick="--peers none --repeats 2"
    # shellcheck disable=SC2086
    {
        bench 0 run $quick --json --size tiny 'weights-b64-d?0' scores values both-sparse convert
        has out 8 '^\{"workload": "[a-z0-9_-]+", "peer": "blksp", "backend": "(cuda|opencl)", '
        has out 8 '"size": "tiny", "kernel": "[^"]+", "gpu_ms": [0-9][0-9.e+-]*, "status": "ok".*\}$'
        has out 8 .
        has out 3 '"gbs": [0-9].*"copy_gbs": [0-9].*"share_of_copy": [0-9]'
        has out 1 '"layout_from_dense_ms": [0-9]'
        has err 8 '^\[[1-8]/8\] '
        bench 0 run $quick --size tiny rearrange
        has out 10 'GB/s .* [0-9]+% of copy$'
        bench 0 run $quick --size tiny softmax row_sum row_max gather scatter_sum broadcast_add \
            gelu-bwd dropout
        has out 8 'GB/s .* [0-9]+% of copy$'
        bench 0 run $quick --json --shape 70x150x200 --batch 2 --density 50% linear linear-no-bias
        has out 2 '"status": "ok"'
        has out 1 '"workload": "linear-custom".*"without_bias_ms": [0-9]'
        has out 2 .

        own="--shape 150x70x200 --batch 2 --block 64 --density 60% --dtype bf16"
        bench 0 run $quick $own --sparse a,c --form all --storage both
        has out 12 '^custom +custom .* TFLOP/s'
        bench 0 run $quick $own --json small
        has out 1 '"workload": "small-custom".*"host_us": [0-9].*"one_call_host_us": [0-9]'

        tile=$(sed 's/.*"tile": "\([^"]*\)".*/\1/' out)
        bench 0 run $quick $own --json --sparse a,b,c --tile 'no"such=1' --tile "$tile"
        has out 1 '"gpu_ms": null, "status": "skipped".*"requested_tile": "no\\"such=1"'
        has out 1 '"status": "ok"'

        bench 0 run $quick --json --size tiny mesh-b3-n1 --form plain,grad-b
        has out 2 '"status": "ok".*"shape": "1x1x20736x20736"'
        bench 0 run $quick --json --size tiny --block 2x5 softmax
        has out 1 '"status": "skipped".*"block": 2, "block_width": 5'

        bench 0 run $quick --json --size full both-sparse --time-cap 1e-9
        has out 1 '"status": "skipped".*--time-cap'
        bench 0 run $quick --json --shape 1000000x1000000x1 --block 1024 to_dense
        has out 1 '"status": "skipped".*memory'
    }
}

test_attention() {
    need_device
    own="--repeats 2 --json --shape 70x1200x24 --batch 4"
    # shellcheck disable=SC2086
    {
        bench 0 run $own --block 64 --density 30% attention
        has out 27 '^\{"workload": "attention-.*-custom".*"status": "ok".*"shape": "4x70x1200x24"'
        has out 2 '"layout_ms": [0-9].*"layout_and_plan_ms": [0-9]'
        has out 2 '"workload": "attention-decode.*"share_of_copy": [0-9]'

        bench 0 run $own --tier portable attention-window
        has out 1 '"kernel": "(portable|cpu).*"status": "ok"'
        tile=$(sed 's/.*"tile": "\([^"]*\)".*/\1/' out)
        bench 0 run $own --tier portable attention-window --tile nosuch=1 --tile "$tile"
        has out 1 '"status": "skipped".*nosuch'
        has out 1 '"status": "ok"'
        bench 0 run $own --dtype f64 attention-causal
        has out 1 '"status": "skipped".*takes f16, bf16 and f32'

        bench 0 run --repeats 2 --json --size tiny attention-decode
        has out 1 '"workload": "attention-decode", .*"status": "ok".*"shape": "16x1x2048x128"'
    }
}

test_experts() {
    need_device
    bench 0 run --repeats 1 --json --shape 70x24x40 --batch 12 experts-fine experts-uneven-train
    has out 2 '-custom".*"status": "ok".*"shape": "12x70x24x40".*"tflops": [0-9]'
    bench 0 run --repeats 1 --json --size tiny experts-decode --tile nosuch=1 --tile height=8
    has out 1 '"status": "ok".*"gbs": [0-9]'
    has out 1 '"status": "skipped".*nosuch'
}

test_selections() {
    need_device
    # Two sequences of some workloads, and ends within a block and a page.
    own="--repeats 1 --json --shape 140x203x24 --batch 32 --block 16"
    # shellcheck disable=SC2086
    {
        bench 0 run $own 'select-sinks*' select-short-bwd select-tokens-g4-bwd select-decode \
            paged-16 paged-mixed select_blocks-b64
        has out 11 '-custom".*"status": "ok".*"shape": "32x140x203x24"'
        sed -n 's/.*"select-sinks\(-layout\)\{0,1\}-custom".*\("density": [^,]*\).*/\2/p' out |
            uniq -c >densities
        has densities 1 '^ *2 '

        bench 0 run $own --tier portable select-sinks paged-16 --tile nosuch=1 --tile ''
        has out 2 '"status": "skipped".*nosuch'
        has out 2 '"kernel": "(portable|cpu).*"status": "ok"'
    }

    bench 0 run --repeats 1 --json --size tiny select-decode paged-128 select-tokens paged-mixed
    has out 2 '"status": "ok".*"shape": "64x1x(2048|512)x128".*"share_of_copy": [0-9]'
    has out 2 '"status": "ok".*"shape": "(4x2048x2048|2x130x512)x128".*"tflops": [0-9]'
    mv out run.jsonl
    bench 0 report run.jsonl
    has report.html 1 '>Attention<'
}

# market FILE LINE...
market() {
    file=$1
    shift
    printf '%s\n' '%%MatrixMarket matrix coordinate real general' "$@" >"$file"
}

# The values of a saved f32 file, on one line.
saved_values() {
    od -A n -v -t f4 -j 128 "$1" | xargs >values
}

test_files() {
    need_device
    market a.mtx '2 3 3' '1 1 1.5' '1 3 -2' '2 3 4'
    market b.mtx '3 1 2' '1 1 2' '3 1 10'
    bench 0 matmul a.mtx --save c.npy
    has out 1 '^A +a.mtx: 2 x 3, 1 block of 32, block density 100%'
    has out 3 '^(kernel|time|error) '
    saved_values c.npy
    has values 1 '^6.25 -8 -8 16$'
    bench 0 matmul a.mtx b.mtx --save c.npy
    saved_values c.npy
    has values 1 '^-17 40$'
    bench 0 matmul a.mtx b.mtx --block 1x2 --save d.npy
    has out 1 '^A .* 3 blocks of 1x2,'
    cmp c.npy d.npy
    bench 0 matmul c.npy --save d.npy --json
    has out 1 '"status": "ok"'
    saved_values d.npy
    has values 1 '^289 -680 -680 1600$'

    mkdir a
    cp a.mtx a/a.mtx
    cp b.mtx a/a_b.mtx
    tar -czf a.tar.gz a/a_b.mtx a/a.mtx
    latin=$(printf 'b\265.mtx.gz')
    gzip <b.mtx >"$latin"
    bench 0 matmul a.tar.gz "$latin" --save d.npy
    cmp c.npy d.npy
    bench 0 matmul "$latin" --json
    has out 1 '^\{"workload": "b\?.mtx.gz", '

    market wide.mtx '3000000 3000000 2' '1 2999999 2' '3000000 2999999 3'
    bench 0 matmul wide.mtx
    has out 1 '^C .* 3000000 x 3000000, 4 blocks'
    market empty.mtx '2 2 0'
    bench 0 matmul empty.mtx --save d.npy
    saved_values d.npy
    has values 1 '^0 0 0 0$'

    cp c.npy kept.npy
    market large.mtx '1 1 1' '1 1 1e30'
    bench 1 matmul large.mtx --dtype f16 --save c.npy
    has err 1 'large.mtx: 1e\+30 at row 1, column 1 .* overflows f16'
    bench 1 matmul large.mtx --save c.npy
    has err 1 'the result overflows f32'
    bench 1 matmul a.mtx a.mtx --save c.npy
    has err 1 'as many columns as B has rows'
    bench 1 matmul absent.mtx --save c.npy
    has err 1 'absent.mtx: '
    bench 1 matmul c.npy --save ./c.npy
    has err 1 'it is the input'
    cmp c.npy kept.npy
    cp a.mtx kept.mtx
    bench 1 matmul --save a.mtx b.mtx
    has err 1 'a.mtx: it exists, and is not a .npy file'
    cmp a.mtx kept.mtx
}

test_sweep() {
    need_device
    quick="--size tiny --repeats 2 --dtype f32"
    cases="width-b64-m1 density-b64-d20 pattern-b64-block-diagonal-a-long"
    # shellcheck disable=SC2086
    {
        bench 0 sweep $quick $cases --worst 2 --peers none
        has out 1 '^The 2 of 3 that are furthest'
        has out 1 '^The peak in f32 is [0-9]'
        has out 1 'dense product: no case to judge$'
        has out 1 'bandwidth: missed by [01] of 1$'

        bench 0 sweep $quick $cases --json --tile '' --tile nosuch=1
        has out 3 '"size": "tiny".*"status": "ok".*"share_of_copy": [0-9].*"over_floor": [0-9]'
        has out 3 '"status": "skipped".*nosuch'
        has out 6 .
        cp out sweep.jsonl
        density=$(sed -n 's/^{"workload": "pattern.*\("density": [0-9.]*\).*"gbs".*/\1/p' out)

        bench 0 report sweep.jsonl
        has report.html 1 '>density-b64-d20-f32<.*</b> ms'

        # The flags in the list give `run` the same problem.
        bench 0 sweep $quick --list pattern-b64-block-diagonal-a-long
        flags=$(cut -d ' ' -f 2- out)
        bench 0 run $flags --repeats 2 --peers none --json
        has out 1 "\"status\": \"ok\".*\"shape\": \"1x512x256x512\".*$density,"

        bench 1 sweep $quick $cases --time-cap 1e-12
        has err 1 'the peak in f32 cannot be measured: .*--time-cap'
    }
}

test_tune() {
    need_device
    file=config/blksp/tuning.txt
    own="--shape 256x640x256 --block 64 --density 50% --dtype f32"
    # shellcheck disable=SC2086
    {
        bench 0 tune $own
        has out 1 '^custom +[0-9.]+ +[0-9.]+ +[0-9]+ '
        has err 0 rejected
        has $file 1 '^blksp-tuning 1$'
        has $file 1 '^matmul dtype=f32 .* block=64 density=35..74 m=65..256 n=257..1024 .* -> '

        # The rule serves another size of its class, and what the user writes is obeyed and kept.
        sed -i 's/ -> .*/ -> portable height=16 # mine/' $file
        bench 0 run $own --shape 250x700x200 --peers none --repeats 1 --json
        has out 1 '"status": "ok".*"tile": "height=16,.*"rule": "[^"]*/tuning.txt:[0-9]+"'
        echo 'matmul blok=8 -> auto' >>$file
        bench 0 tune $own --density 10%
        has err 1 'tuning.txt:8: a property is "blok"'
        has $file 3 '^matmul'
        has $file 1 '# mine$'
        bench 0 devices
        has out 1 '^  tuning +2 rules in .*tuning.txt'

        bench 0 tune $own --budget 0.000001 -o late.txt
        has out 1 'The time ran out before 1 of'
        # No rule fits into a file that is as large as a tuning file may be.
        { echo 'blksp-tuning 1' && yes '# ' | head -c $((16 * 1024 * 1024 - 16)); } >full.txt
        bench 1 tune $own -o full.txt
        has err 1 'would exceed 16 MiB'
        has out 1 '^0 rules saved'
        has out 0 'To use them'
        echo 'a letter' >letter.txt
        bench 1 tune $own -o letter.txt
        has err 1 '^blksp-bench: letter.txt:1: a tuning file must start with'
        has letter.txt 1 .
    }
}

# line DEVICE WORKLOAD PEER MS FIELDS: a measurement, as `run --json` writes it.
line() {
    printf '{"workload": "%s", "peer": "%s", "backend": "cuda", "device": "%s", "gpu_ms": %s, ' \
        "$2" "$3" "$1" "$4"
    printf '"status": "ok", "size": "full", "shape": "1x8x8x8", "dtype": "bf16", %s}\n' "$5"
}

test_report() {
    {
        line A peak-bf16 blksp 2 '"density": 1, "tflops": 100'
        line A peak-bf16 cublas-dense 1 '"density": 1, "tflops": 200'
        line A density-b64 blksp 0.5 '"density": 0.1'
        line A density-b64 blksp 2 '"density": 0.9'
        line A density-b64 blksp 3 '"density": 1'
        line A density-b64 cublas-dense 1 '"density": 1'
    } >ceilings.jsonl
    {
        echo '[1/2] weights on cuda:0'
        line A weights blksp 9 '"tflops": 5'
        line A weights blksp 0.25 '"tflops": 50, "later": [{"field": "]"}]'
    } >a.jsonl
    line "<script>\\u00b5'&\\u0001" weights blksp 0.5 '"tflops": 25' >b.jsonl

    bench 0 report ceilings.jsonl a.jsonl b.jsonl
    has out 1 '^report.html: 8 lines from 2 devices$'
    has err 1 'a.jsonl: passed over 1 line'
    has report.html 1 '<b>200 TFLOP/s</b><small>cuBLAS through CUDA.*not measured'
    has report.html 1 '>weights<.*<b>0.250</b> ms.*>25%</div></div><td>.*<b>0.500</b> ms.*</span></div>$'
    has report.html 0 '9.00'
    # Twice as fast at 10% and half as fast at 90% is even at their geometric mean.
    has report.html 1 'Breaks even at 30% .* dense: 1.00 ms by cuBLAS'
    has report.html 2 '&#60;script&#62;µ&#39;&#38;&#xfffd;, CUDA'
    has report.html 0 '<script|src=|href='

    # Blocks of one height are told apart by their width.
    {
        line A custom blksp 0.25 '"block": 2'
        line A custom blksp 0.5 '"block": 2, "block_width": 5'
    } >oblong.jsonl
    bench 0 report oblong.jsonl -o oblong.html
    has oblong.html 1 'blocks of 2<.*<b>0.250</b> ms'
    has oblong.html 1 'blocks of 2 x 5<.*<b>0.500</b> ms'

    # Files that repeat a measurement are not merged, however their lines end.
    sed 's/$/\r/' a.jsonl >again.jsonl
    bench 0 report a.jsonl again.jsonl -o two.html
    has two.html 2 'A, CUDA \(1\).*A, CUDA \(2\)'

    # As jq leaves them: over several lines, or in an array.
    { printf '\357\273\277[' && sed 's/, /,\n /g; $!s/$/,/' ceilings.jsonl && echo ']'; } >array.json
    bench 0 report array.json -o array.html
    has out 1 '^array.html: 6 lines'
    iconv -f UTF-8 -t UTF-16 ceilings.jsonl >wide.jsonl
    line "$(printf '\265')" weights blksp 0.5 '"tflops": 25' >latin.jsonl
    for file in wide.jsonl latin.jsonl; do
        bench 1 report $file
        has err 1 "$file.*: not UTF-8 text"
    done

    # A no-break space parts the words of a matrix, but stays within a name.
    spaced=$(printf 'My\302\240GPU')
    line "$spaced" weights blksp 0.5 '"tflops": 25' >spaced.jsonl
    bench 0 report spaced.jsonl -o spaced.html
    has spaced.html 2 "$spaced, CUDA"
    bench 0 report ceilings.jsonl -o chart.svg
    has chart.svg 1 'Breaks even at 30%'

    # The cases of `sweep` get rows, and stay out of the curves and peaks, whatever their names.
    {
        line A density-b64-d20-bf16 blksp 0.125 '"density": 0.2, "tflops": 50'
        line A density-b64-d100-bf16 blksp 0.25 '"density": 1, "tflops": 400'
        line A density-b64-d1-bf16 blksp null '"reason": "no room"' | sed 's/"ok"/"skipped"/'
        line A density-b32-f32-custom blksp 7 '"density": 0.5'
    } >sweep.jsonl
    bench 0 report ceilings.jsonl sweep.jsonl -o sweep.html
    has sweep.html 1 '>density-b64-d20-bf16<.*<b>0.125</b> ms.*>25%</div>'
    has sweep.html 1 '>density-b64-d100-bf16<.*<b>0.250</b> ms'
    has sweep.html 1 '>density-b64-d1-bf16<.*skipped: no room'
    has sweep.html 3 "scope='row'>density"
    bench 0 report ceilings.jsonl sweep.jsonl -o sweep.svg
    cmp chart.svg sweep.svg

    cp report.html kept.html
    bench 1 report a.jsonl -o chart.svg
    has err 1 'nothing to draw'
    bench 1 report -o a.jsonl b.jsonl
    has err 1 'must end in .html'
    for other in theirs.html theirs.svg; do
        echo '<svg></svg>' >$other
        bench 1 report ceilings.jsonl -o $other
        has err 1 'it exists, and is not a (page|chart) from blksp-bench'
        has $other 1 '^<svg></svg>$'
    done
    bench 0 report ceilings.jsonl -o two.html
    bench 0 report ceilings.jsonl -o chart.svg
    head -c 260 ceilings.jsonl >cut.jsonl
    bench 1 report cut.jsonl
    has err 1 'cut.jsonl:2: the measurement is cut short'
    line A weights blksp '"0,5"' '"tflops": 5' >text.jsonl
    bench 1 report text.jsonl
    has err 1 'text.jsonl:1: gpu_ms must be'
    echo '{"name": "x"}' >other.jsonl
    bench 1 report other.jsonl
    has err 1 'other.jsonl:1: workload is missing'
    : >empty.jsonl
    bench 1 report empty.jsonl
    has err 1 'empty.jsonl has no measurements'
    cmp report.html kept.html
}

test_record() {
    need_device
    bench 0 run --json --size tiny --peers none --repeats 2 peak-copy density-b32-f32 \
        weights-b32-d10-f32
    has out 11 '"status": "ok".*"driver": "[^"]+", "version": "[0-9.]+", "date": "[0-9-]{10}"'
    has out 1 '"workload": "peak-copy".*"gbs": ([^,]+), "copy_gbs": \1, "share_of_copy": 1,'
    mv out run.jsonl
    bench 0 report run.jsonl
    has report.html 2 '(Peak in f32|Memory bandwidth)<td><b>[0-9]'
    has report.html 1 "weights-b32-d10-f32.*class='share'"
    has report.html 1 'dense: [0-9.]+ ms by blksp'
    has report.html 0 'not recorded'
}

# with_fault FAULT STATUS ARGUMENT...: like `bench`, on a CPU that claims to have a matrix unit.
with_fault() (
    export DRIVER_FAULT="$1" LD_PRELOAD="${LD_PRELOAD:-} $faulty_driver libOpenCL.so.1"
    export BLKSP_DISK_CACHE=0
    shift
    bench "$@"
)

test_faults() {
    bench 0 devices
    cpu=$(awk '/^opencl:/ { selector = $1 } /^  kind +CPU/ { print selector; exit }' out)
    if [ -z "$cpu" ] || grep -q '^  kind  *GPU' out; then
        echo "skipped: needs a CPU device, and no GPU"
        exit 77
    fi
    if grep -q 'PoCL [56]\.' out; then
        echo "skipped: PoCL 5 and 6 cannot emulate a matrix unit"
        exit 77
    fi
    own="run --device $cpu --shape 64x64x64 --sparse none --repeats 1 --peers none --json"
    # shellcheck disable=SC2086
    {
        with_fault none 0 $own
        has out 1 '"kernel": "matrix-.*"status": "ok"'
        has err 0 self-test

        with_fault build 0 devices
        has out 1 'self-test  the matrix tier failed .* in f16 and is not used: it does not build: '
        with_fault wrong 0 devices
        has out 1 'self-test  the matrix tier failed .* column [0-9]+ of a product is -?[0-9]+, not '

        for fault in build wrong; do
            with_fault $fault 0 $own custom attention-causal
            has out 2 '"kernel": "portable-.*"status": "ok"'
            has err 1 '^note: the matrix tier failed its self-test in bf16'
        done
        with_fault wrong 0 $own attention-causal --tier matrix
        has out 1 '"status": "skipped".*failed its self-test'
        with_fault wrong 0 $own --sparse a --block 8 --tier matrix
        has out 1 '"status": "skipped".*in bf16 with blocks of 8 and is not used: row '
        with_fault build 0 $own --dtype f64 --tier matrix
        has out 1 '"status": "skipped".*failed its self-test in f64'

        # The device passes for NVIDIA's, so "auto" has a word to say about CUDA first.
        with_fault build 0 $own --device auto
        has err 1 '^note: cuda cannot be used: .*; the matrix tier failed its self-test in bf16'

        with_fault later-builds 1 tune --device "$cpu" --shape 64x64x64 --sparse none --jobs 1 \
            -o rules.txt
        grep -q '^custom: rejected matrix .*: compiling ' err || fail "no candidate is named"
        has out 1 '^1 rule saved'
        has rules.txt 1 '^matmul .* -> '
    }
}

faulty_driver=${3:-}
"test_$2"
