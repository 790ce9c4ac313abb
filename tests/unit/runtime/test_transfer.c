// Long copies through staging memory, on an imagined machine with two NUMA nodes.
#define _GNU_SOURCE // For sched_getaffinity and syscall.

#include "backends/hwloc/nearby.h"
#include "base/os.h"
#include "runtime/transfer.h"
#include "runtime_testing.h"

#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#define NEAR_NODE_0 "0000:3b:00.0"
#define NEAR_BOTH "0000:01:00.0"

#define CARD(address) \
    "<object type='PCIDev' pci_busid='" address "' pci_type='0302 [10de:2330] [0000:0000] a1'/>\n"

enum {
    POLICY_OF_ADDRESS = 2, // MPOL_F_ADDR.
    POLICY_BIND = 2,
    BYTES = 5 * BSP_STAGING_PIECE + 12345,
    OFFSET = 77
};

static void append_object(bsp_text *xml, const char *type, int index, int cpus, int nodes,
                          const char *ending) {
    bsp_text_format(xml,
                    "<object type='%s' os_index='%d' cpuset='0x%x' complete_cpuset='0x%x' "
                    "nodeset='0x%x' complete_nodeset='0x%x'%s>\n",
                    type, index, cpus, cpus, nodes, nodes, ending);
}

// Only node 0 need exist. It is in the second package, so that taking the first would show.
static void imagine_machine(const char *path) {
    bsp_text xml = {0};
    bsp_text_format(&xml, "<?xml version='1.0' encoding='UTF-8'?>\n<topology version='2.0'>\n");
    append_object(&xml, "Machine", 0, 3, 3, " allowed_cpuset='0x3' allowed_nodeset='0x3'");
    for (int i = 0; i < 2; i++) {
        append_object(&xml, "Package", i, 1 << i, 2 >> i, "");
        append_object(&xml, "NUMANode", 1 - i, 1 << i, 2 >> i, "/");
        append_object(&xml, "PU", i, 1 << i, 2 >> i, "/");
        bsp_text_format(&xml, "%s</object>\n", i ? CARD(NEAR_NODE_0) : "");
    }
    bsp_text_format(&xml, CARD(NEAR_BOTH) "</object>\n</topology>\n");
    // hwloc's own parser knows only double quotes.
    for (char *at = strchr(xml.data, '\''); at; at = strchr(at, '\''))
        *at = '"';
    assert_true(bsp_file_publish(path, xml.data, xml.length));
    free(xml.data);
}

static void copy_both_ways(blksp_context *context) {
    uint8_t *sent = malloc(BYTES), *received = calloc(BYTES, 1);
    assert_true(sent && received);
    uint64_t seed = 5;
    for (size_t i = 0; i < BYTES; i++)
        sent[i] = (uint8_t)random_below(&seed, 256);
    blksp_buffer *buffer = filled_buffer(context, BYTES + 2 * OFFSET, 0xee);
    assert_ok(blksp_buffer_write(context, buffer, OFFSET, sent, BYTES));
    assert_int_equal(byte_at(context, buffer, OFFSET - 1), 0xee);
    assert_int_equal(byte_at(context, buffer, OFFSET + BYTES), 0xee);
    for (size_t i = 0; i < BYTES; i += BSP_STAGING_PIECE)
        assert_int_equal(byte_at(context, buffer, OFFSET + i), sent[i]);
    assert_ok(blksp_buffer_read(context, buffer, OFFSET, received, BYTES));
    assert_true(memcmp(sent, received, BYTES) == 0);
    blksp_buffer_release(buffer);
    free(sent);
    free(received);
}

static void copies_arrive_whole_with_and_without_staging(void **state) {
    (void)state;
    const char *const settings[] = {"0", "1", "off", "ON"};
    for (size_t i = 0; i < BSP_COUNT(settings); i++) {
        bool staged = i % 2;
        setenv("BLKSP_STAGING", settings[i], 1);
        blksp_context *context = open_context();
        copy_both_ways(context);
        assert_int_equal(context->staging->memory != NULL, staged);
        blksp_context_release(context);
    }
}

static void staging_lies_on_the_devices_node_and_no_thread_is_bound(void **state) {
    blksp_context *context = *state;
    unsigned long nodes[16] = {0};
    int policy;
    // The system may have no NUMA, or forbid these calls.
    if (!BSP_HAS_HWLOC || syscall(SYS_get_mempolicy, &policy, NULL, 0, NULL, 0) != 0)
        skip();
    cpu_set_t before, after;
    assert_int_equal(sched_getaffinity(0, sizeof before, &before), 0);
    assert_true(bsp_has_nearby_memory(NEAR_NODE_0));
    assert_false(bsp_has_nearby_memory(NEAR_BOTH));
    assert_false(bsp_has_nearby_memory("0000:3c:00.0"));

    setenv("BLKSP_STAGING", context->traits.info.backend == BLKSP_BACKEND_CUDA ? "" : "1", 1);
    bsp_format(context->traits.info.pci_address, sizeof context->traits.info.pci_address,
               NEAR_NODE_0);
    copy_both_ways(context);
    assert_true(context->staging->is_nearby);
    assert_int_equal(syscall(SYS_get_mempolicy, &policy, nodes, 8 * sizeof nodes,
                             context->staging->memory, POLICY_OF_ADDRESS),
                     0);
    assert_int_equal(policy, POLICY_BIND);
    assert_int_equal(nodes[0], 1);
    assert_int_equal(sched_getaffinity(0, sizeof after, &after), 0);
    assert_true(CPU_EQUAL(&before, &after));
}

int main(void) {
    (void)blksp_device_count(); // PoCL asks hwloc too, and should see the real machine.
    test_path folder = make_temporary_folder(), file = path_within(folder.text, "machine.xml");
    imagine_machine(file.text);
    setenv("HWLOC_XMLFILE", file.text, 1);
    setenv("HWLOC_THISSYSTEM", "1", 1);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(copies_arrive_whole_with_and_without_staging),
        DEVICE_TEST(staging_lies_on_the_devices_node_and_no_thread_is_bound),
    };
    int status = run_on_devices(0, tests, BSP_COUNT(tests));
    remove_tree(folder.text);
    return status;
}
