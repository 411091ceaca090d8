// Short names for the inline PTX in the examples. They are macros, so that a finding names the line that uses one.
#define PTX(text) asm volatile(text ";" ::: "memory")
#define SHARED(pointer) (unsigned)__cvta_generic_to_shared(pointer)
#define CLUSTER_SYNC() PTX("barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned")
#define PEER(pointer, rank) (decltype(pointer))__cluster_map_shared_rank(pointer, rank)

#define MBARRIER_INIT(barrier, count) \
  asm volatile("mbarrier.init.shared.b64 [%0], %1;" :: "r"(SHARED(&barrier)), "r"(count) : "memory")
#define ARRIVE(barrier) \
  asm volatile("mbarrier.arrive.shared.b64 _, [%0];" :: "r"(SHARED(&barrier)) : "memory")
#define ARRIVE_EXPECTING(barrier, bytes) \
  asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" :: "r"(SHARED(&barrier)), "r"(bytes) : "memory")
#define WAIT(barrier, parity) \
  asm volatile("{\n .reg .pred done;\n AGAIN:\n mbarrier.try_wait.parity.shared.b64 done, [%0], %1;\n" \
               "@!done bra AGAIN;\n }" :: "r"(SHARED(&barrier)), "r"(parity) : "memory")

// Copies 16 bytes, of which the first `valid` come from `from` and the rest are zeros.
#define COPY16_PADDED(to, from, valid) \
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" :: "r"(SHARED(to)), "l"(from), "r"(valid) : "memory")
#define BULK_LOAD(to, from, bytes, barrier) \
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" \
               :: "r"(SHARED(to)), "l"(from), "r"(bytes), "r"(SHARED(&barrier)) : "memory")
#define BULK_STORE(to, from, bytes) \
  asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;" \
               :: "l"(to), "r"(SHARED(from)), "r"(bytes) : "memory")

struct alignas(128) TensorMap { unsigned words[32]; };
#define TMA_LOAD_1D(to, map, start, barrier) \
  asm volatile("cp.async.bulk.tensor.1d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2}], [%3];" \
               :: "r"(SHARED(to)), "l"(map), "r"(start), "r"(SHARED(&barrier)) : "memory")
#define MAP_SET_ADDRESS(map, address) \
  asm volatile("tensormap.replace.tile.global_address.b1024.b64 [%0], %1;" :: "l"(map), "l"(address) : "memory")
#define MAP_ACQUIRE(map) \
  asm volatile("fence.proxy.tensormap::generic.acquire.gpu [%0], 128;" :: "l"(map) : "memory")
