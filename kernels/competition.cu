// The automaton in which transitions compete: the twin of backends/cpu/competition.py.
//
// A pass over the cells is cheap here, and a chain of exchanges is dear. So `survey` and `adjust`
// first take Newton steps on the prices with the whole GPU. Then `survey` lists the few contested
// cells, and one block for each run and group settles them, as backends/cpu/exchanges.py does.
//
// Needs THREADS, SPAN, SAMPLE_STRIDE, LARGE_GROUP, NOISE_BITS, TIE_BITS, UNIT, PRICE_LIMIT,
// FORBIDDEN, TILE and WINDOW_BITS.

constexpr i64 NO_SCORE = -(1ll << 61), FAR = 1ll << 62;
// A cell's state is 0 while it stays, its node + 1 within a step, and then CHANGED.
constexpr u8 CHANGED = 255;

struct Group {
    i64 start, stop, first_transition, stay, first_quota, source_plane;
};

// A transition of one run and group; or, last of all, staying.
struct Node {
    i64 price, width, owed;
    i64 leash;       // The most that the price may move in a step, signed as its last move was.
    u32 held, near;  // The cells that it holds, and those that a move of `width` would win or lose.
};

struct Progress {
    u32 contested, is_settled;
    u32 widening;  // How often a price has ended at the edge of its band, in this step.
};

// One run and group. The other members are as in CompetitionWorld.
struct Task {
    u32 columns, across, parcel, plane_count;
    Group group;
    const u32 *cells, *windows;
    const i64 *first_option, *target_plane;
    const short* levels;
    const int *weights, *noise;
    const uint4* keys;
    u64* planes;
    u8* states;
    u32* contested;
    Node* nodes;
    Progress* progress;
};

// Every kernel takes these first. The arrays from `keys` on have a row for each run.
#define WORLD                                                                                     \
    u32 columns, u32 across, u32 parcel, u32 tiles, u32 plane_count, i64 places, i64 group_count, \
        i64 most_nodes, i64 runs, const i64 *groups, const u32 *cells, const u32 *windows,        \
        const i64 *first_option, const i64 *target_plane, const short *levels,                    \
        const int *weights, const int *noise, const uint4 *keys, u64 *planes, u8 *states,         \
        u32 *contested, i64 *nodes, u32 *progress
#define TASK(run, number)                                                                         \
    Task {                                                                                        \
        columns, across, parcel, plane_count, ((const Group*)groups)[number], cells, windows,     \
            first_option + groups[6 * (number) + 2], target_plane + groups[6 * (number) + 2],     \
            levels, weights, noise, keys + (run) * (plane_count + 1),                             \
            planes + (run) * plane_count * tiles, states + (run) * places,                        \
            contested + (run) * places + groups[6 * (number)],                                    \
            (Node*)nodes + ((run) * group_count + (number)) * most_nodes,                         \
            (Progress*)progress + (run) * group_count + (number)                                  \
    }

struct Place {
    i64 number;
    u32 window, luck, tile, shift;
};

__device__ inline u32 mix(u32 word, u32 factor) { return (word ^ word >> 16) * factor; }

__device__ inline Place locate(const Task& task, i64 number) {
    const uint4 key = task.keys[task.plane_count];
    const u32 cell = task.cells[number], row = cell / task.columns, column = cell % task.columns;
    const u32 parcel = (row + key.z) / task.parcel * task.columns + (column + key.w) / task.parcel;
    const u32 luck = mix(mix(parcel ^ key.x, 0x7FEB352Du), 0x846CA68Bu) + key.y;
    const u32 window = task.windows[number], shift = (window & 12) << 1 | (window & 3);
    return {number, window, mix(luck, 0x21F0AAADu) >> 16, window >> 4, shift};
}

__device__ inline i64 score_of(const Task& task, const Place& place, int node) {
    if (node == task.group.stay) return 0;
    const int level = task.levels[task.first_option[node] + place.number];
    if (level == FORBIDDEN) return NO_SCORE;
    const i64 plane = task.target_plane[node];
    const uint4 key = task.keys[plane];
    const u64 word = task.planes[(i64)place.tile * task.plane_count + plane];
    const u64 window = word >> place.shift & WINDOW_BITS;
    const int noise = task.noise[(u16)(place.luck * key.x + key.y) >> (16 - NOISE_BITS)];
    u64 tie = (u64)place.window + key.z + ((u64)key.w << 32);
    tie = (tie ^ tie >> 30) * 0xBF58476D1CE4E5B9ull;
    tie = (tie ^ tie >> 27) * 0x94D049BB133111EBull;
    return (level + task.weights[__popcll(window)] + noise) * (1ll << TIE_BITS) +
           (i64)(tie >> (64 - TIE_BITS));
}

// The price, and its band, which is a multiple of its width. No cell can afford an idle node.
__device__ inline void open_band(const Task& task, int node, i64& price, i64& low, i64& high) {
    const Node& own = task.nodes[node];
    const int shift = min(2 + 2 * task.progress->widening, 59u);
    const i64 width = own.width > PRICE_LIMIT >> shift ? 2 * PRICE_LIMIT : own.width << shift;
    price = low = high = node == task.group.stay ? 0 : PRICE_LIMIT;
    if (node == task.group.stay || !own.owed) return;
    price = own.price;
    low = max(price - width, -PRICE_LIMIT), high = min(price + width, PRICE_LIMIT);
}

__device__ inline int stride_of(const Group& group, u32 is_sample) {
    return is_sample && group.stop - group.start > LARGE_GROUP ? SAMPLE_STRIDE : 1;
}

// A thread for each run and group. A step starts from the prices of the one before.
extern "C" __global__ void open_step(WORLD, const i64* quotas) {
    if (grid_thread() >= runs * group_count) return;
    const Task task = TASK(grid_thread() / group_count, grid_thread() % group_count);
    bool is_idle = true;
    for (int node = 0; node <= task.group.stay; ++node) {
        Node& own = task.nodes[node];
        if (node < task.group.stay) own.owed += quotas[task.group.first_quota + node];
        own.width = own.width ? UNIT / 4 : UNIT, own.leash = 0;
        is_idle &= !own.owed;
    }
    *task.progress = {0, is_idle, 0};
}

// A block for each run and span. It counts each node's cells. If `is_last`, it also gives the
// cells their nodes, and lists the contested ones.
extern "C" __global__ void __launch_bounds__(THREADS, 4)
survey(WORLD, const i64* spans, u32 is_sample, u32 is_last) {
    __shared__ i64 prices[THREADS], lows[THREADS], highs[THREADS], widths[THREADS];
    __shared__ u32 held[THREADS], near[THREADS];
    const i64* span = spans + 2 * (blockIdx.x / runs);
    const Task task = TASK(blockIdx.x % runs, span[0]);
    if (task.progress->is_settled) return;
    const int stay = task.group.stay, own = threadIdx.x, stride = stride_of(task.group, is_sample);
    if (own <= stay) {
        open_band(task, own, prices[own], lows[own], highs[own]);
        widths[own] = task.nodes[own].width, held[own] = near[own] = 0;
    }
    __syncthreads();
    const i64 stop = min(span[1] + SPAN, task.group.stop);
    for (i64 at = span[1] + warp_index() * WARP * stride + lane_index(); at < stop;
         at += THREADS * stride) {
        if (task.states[at] == CHANGED) continue;
        const Place place = locate(task, at);
        int holder = stay, rival = stay;
        i64 best = 0, second = -FAR, sure = 0, hope = 0, next_hope = NO_SCORE;
        for (int node = 0; node < stay; ++node) {
            const i64 score = score_of(task, place, node), net = score - prices[node];
            if (net > best) second = best, rival = holder, best = net, holder = node;
            else if (net > second) second = net, rival = node;
            if (!is_last) continue;
            const i64 most = score - lows[node];
            sure = max(sure, score - highs[node]);
            next_hope = max(next_hope, min(hope, most)), hope = max(hope, most);
        }
        if (holder != stay) atomicAdd(&held[holder], 1u);
        if (is_last) {
            task.states[at] = holder == stay ? 0 : holder + 1;
            if (next_hope >= sure) task.contested[atomicAdd(&task.progress->contested, 1u)] = at;
        } else {
            if (best - second < widths[holder]) atomicAdd(&near[holder], 1u);
            if (best - second < widths[rival]) atomicAdd(&near[rival], 1u);
        }
    }
    __syncthreads();
    if (own <= stay && held[own]) atomicAdd(&task.nodes[own].held, held[own]);
    if (own <= stay && near[own]) atomicAdd(&task.nodes[own].near, near[own]);
}

// A thread for each run and group takes a Newton step, and fits each width to the error.
extern "C" __global__ void adjust(WORLD, u32 is_sample) {
    if (grid_thread() >= runs * group_count) return;
    const Task task = TASK(grid_thread() / group_count, grid_thread() % group_count);
    if (task.progress->is_settled) return;
    const i64 stride = stride_of(task.group, is_sample);
    const i64 most = stride > 1 ? 16 * UNIT : PRICE_LIMIT;
    Node& staying = task.nodes[task.group.stay];
    i64 lack = 0;
    for (int node = 0; node < task.group.stay; ++node)
        lack += task.nodes[node].owed - task.nodes[node].held * stride;
    // If cells are lacking and none is about to leave its class, all prices must fall together.
    const i64 fall = lack > 0 && !staying.near && stride == 1 ? staying.width : 0;
    staying.width = fall ? min(4 * fall, PRICE_LIMIT) : UNIT, staying.near = 0;
    for (int node = 0; node < task.group.stay; ++node) {
        Node& own = task.nodes[node];
        const float excess = own.held * stride - own.owed, near = max((i64)own.near * stride, 1ll);
        const float growth = min(max((fabsf(excess) + 8 * stride) / near, 0.125f), 3.0f);
        // Scores may come in clumps. Once a move has overshot, the leash makes this a bisection.
        const float leash = fabsf(own.leash) * (excess * own.leash < 0 ? 0.5f : 1.3f);
        float move = min(2 * fabsf(excess) / near, 1.5f) * own.width;
        if (own.leash) move = min(move, leash);
        if (own.owed && (own.price > -PRICE_LIMIT || excess > 0)) {
            const i64 sign = excess > 0 ? 1 : -1, width = min((i64)(growth * own.width), most);
            const bool is_free = excess * own.leash >= 0 && !own.near;
            own.price = min(max(own.price + sign * (i64)move - fall, -PRICE_LIMIT), PRICE_LIMIT);
            own.leash = sign * min(own.leash ? (i64)(leash * (1 + is_free)) + 16 : 2 * width, most);
            own.width = max(min(width, 2 * sign * own.leash), 16ll);
        }
        own.held = own.near = 0;
    }
}

// What a block knows of its group's nodes, as Market and `paths` in backends/cpu/exchanges.py.
struct Market {
    i64 prices[THREADS], lows[THREADS], highs[THREADS], excess[THREADS], spilled[THREADS];
    i64 distances[THREADS];
    int before[THREADS], wanted_by[THREADS];
};

__device__ inline i64 write_off_cost(const Market& market, int stay, int giver, int taker) {
    if (taker == stay) return market.spilled[giver] < 0 ? market.lows[giver] : market.highs[giver];
    if (giver == stay)
        return -(market.spilled[taker] > 0 ? market.highs[taker] : market.lows[taker]);
    return FAR;
}

__device__ inline int holder_of(const Task& task, i64 at) {
    return task.states[at] ? task.states[at] - 1 : task.group.stay;
}

// With a whole block: the least that a contested cell would lose along each edge.
__device__ inline void find_costs(const Task& task, u32 count, u64* costs) {
    const int nodes = task.group.stay + 1;
    for (int edge = threadIdx.x; edge < nodes * nodes; edge += THREADS) costs[edge] = 2 * (u64)FAR;
    __syncthreads();
    for (u32 number = threadIdx.x; number < count; number += THREADS) {
        const Place place = locate(task, task.contested[number]);
        const int holder = holder_of(task, place.number);
        const i64 own = score_of(task, place, holder);
        for (int node = 0; node < nodes; ++node) {
            // FAR is added so that the losses sort as unsigned numbers.
            const i64 score = score_of(task, place, node);
            u64* cost = costs + holder * nodes + node;
            if (node != holder && score != NO_SCORE) atomicMin(cost, (u64)(own - score + FAR));
        }
    }
    __syncthreads();
}

// With a thread for each node: the nearest node that lacks cells, from any that has too many.
__device__ inline int shortest_path(Market& market, int stay, const u64* costs) {
    const int own = threadIdx.x;
    i64 distance = own <= stay && market.excess[own] > 0 ? 0 : FAR;
    int before = -1;
    for (bool is_done = own > stay;;) {
        const i64 least = block_reduce(is_done ? FAR : distance, Least());
        const int nearest = block_reduce(!is_done && distance == least ? own : THREADS, Least());
        if (market.excess[nearest] < 0) {
            market.distances[own] = min(distance, least), market.before[own] = before;
            __syncthreads();
            return nearest;
        }
        is_done |= own == nearest;
        if (is_done) continue;
        const i64 real = costs[nearest * (stay + 1) + own] - FAR;
        const i64 cost = min(real, write_off_cost(market, stay, nearest, own));
        const i64 further = least + (market.prices[own] - market.prices[nearest]);
        if (cost < FAR && further + cost < distance) distance = further + cost, before = nearest;
    }
}

// With one thread: books the move along the path, and marks the edges that need a real cell.
__device__ inline void book_path(Market& market, int stay, const u64* costs, int end) {
    i64 amount = -market.excess[end];
    int taker = end;
    for (int giver; (giver = market.before[taker]) >= 0; taker = giver) {
        const i64 undone = market.spilled[taker] - market.spilled[giver];
        const i64 real = costs[giver * (stay + 1) + taker] - FAR;
        if (real < write_off_cost(market, stay, giver, taker))
            amount = 1, market.wanted_by[giver] = taker;
        else if (undone > 0) amount = min(amount, undone);
    }
    amount = min(amount, market.excess[taker]);
    market.excess[taker] -= amount, market.excess[end] += amount;
    for (int giver; (giver = market.before[end]) >= 0; end = giver)
        if (market.wanted_by[giver] < 0)
            market.spilled[giver] += amount, market.spilled[end] -= amount;
    market.spilled[stay] = 0;
}

// With a whole block: moves one cell along each marked edge.
__device__ inline void move_cells(const Task& task, Market& market, u32 count, const u64* costs) {
    const int stay = task.group.stay;
    for (u32 number = threadIdx.x; number < count; number += THREADS) {
        const i64 at = task.contested[number];
        const int giver = holder_of(task, at), taker = market.wanted_by[giver];
        if (taker < 0) continue;
        const Place place = locate(task, at);
        const u64 loss = score_of(task, place, giver) - score_of(task, place, taker) + FAR;
        // `before` has served, and now shows whether a cell that ties has already moved.
        if (loss == costs[giver * (stay + 1) + taker] && atomicExch(&market.before[taker], -1) >= 0)
            task.states[at] = taker == stay ? 0 : taker + 1;
    }
    __syncthreads();
}

// Each block takes runs and groups in turn. One that needs more than `budget` cell visits, or a
// price outside its band, is counted in `unsettled` and keeps the prices that it reached.
extern "C" __global__ void __launch_bounds__(THREADS, 2)
settle(WORLD, i64 budget, u64* scratch, u32* unsettled) {
    __shared__ Market market;
    u64* costs = scratch + blockIdx.x * most_nodes * most_nodes;
    const int own = threadIdx.x;
    for (i64 number = blockIdx.x; number < runs * group_count; number += gridDim.x) {
        const Task task = TASK(number / group_count, number % group_count);
        const u32 count = task.progress->contested, is_settled = task.progress->is_settled;
        const int stay = task.group.stay;
        __syncthreads();
        if (is_settled) continue;
        if (own <= stay)
            open_band(task, own, market.prices[own], market.lows[own], market.highs[own]);
        const i64 excess = own < stay ? task.nodes[own].held - task.nodes[own].owed : 0;
        const i64 surplus = block_reduce(excess, Sum());
        market.excess[own] = own == stay ? -surplus : excess, market.spilled[own] = 0;
        for (i64 spent = 0; __syncthreads_or(market.excess[own] > 0) && spent < budget;) {
            spent += count + THREADS;
            find_costs(task, count, costs);
            const int end = shortest_path(market, stay, costs);
            if (own < stay) market.prices[own] += market.distances[stay] - market.distances[own];
            market.wanted_by[own] = -1;
            __syncthreads();
            if (own == 0) book_path(market, stay, costs, end);
            __syncthreads();
            move_cells(task, market, count, costs);
        }
        const i64 spilled = market.spilled[own];
        const bool is_at_edge = spilled > 0 || (spilled < 0 && market.prices[own] > -PRICE_LIMIT);
        const bool must_widen = __syncthreads_or(is_at_edge);
        const bool has_failed = __syncthreads_or(market.excess[own] != 0) || must_widen;
        if (own < stay) {
            Node& node = task.nodes[own];
            if (node.owed) node.price = market.prices[own];
            if (!has_failed) node.owed = -spilled;
            node.held = 0, node.leash = 0;
        }
        if (own == 0) *task.progress = {0, !has_failed, task.progress->widening + must_widen};
        if (own == 0 && has_failed) atomicAdd(unsettled, 1u);
    }
}

// Moves a cell from one plane to another, in each of the four tiles that see it.
__device__ inline void flip(const Task& task, u32 window, i64 target) {
    const i64 source = task.group.source_plane;
    const int row = (window >> 2 & 3) + 2, column = (window & 3) + 2;
    for (int corner = 0; corner < 4; ++corner) {
        const int down = row / TILE - corner / 2, along = column / TILE - corner % 2;
        const i64 tile = (i64)(window >> 4) + (i64)down * task.across + along;
        const u64 bit = 1ull << ((row - TILE * down) * 8 + column - TILE * along);
        atomicXor(task.planes + tile * task.plane_count + target, bit);
        if (source >= 0) atomicXor(task.planes + tile * task.plane_count + source, bit);
    }
}

// A block for each run and span changes the cells that have a node, and lists their options.
extern "C" __global__ void commit(WORLD, const i64* spans, u32 is_last, u32* picks, i64 most_picks,
                                  u32* placed) {
    const i64 *span = spans + 2 * (blockIdx.x / runs), run = blockIdx.x % runs;
    const Task task = TASK(run, span[0]);
    const i64 stop = min(span[1] + SPAN, task.group.stop);
    for (i64 at = span[1] + threadIdx.x; at < stop; at += THREADS) {
        const int node = task.states[at] - 1;
        if (node < 0 || node == CHANGED - 1) continue;
        task.states[at] = CHANGED;
        picks[run * most_picks + atomicAdd(&placed[run], 1u)] = task.first_option[node] + at;
        if (!is_last) flip(task, task.windows[at], task.target_plane[node]);
    }
}

// A thread for each of the changes that one run has made so far, as (window, place, transition).
extern "C" __global__ void replay(WORLD, const uint4* changes, i64 count, const i64* source_planes) {
    if (grid_thread() >= count) return;
    const uint4 change = changes[grid_thread()];
    Task task = TASK(0, 0);
    task.group.source_plane = source_planes[change.z];
    if (change.y < places) states[change.y] = CHANGED;
    flip(task, change.x, target_plane[change.z]);
}

// A thread for each of some places of one run writes its scores. `numbers` are their groups.
extern "C" __global__ void score_places(WORLD, const u32* wanted, const i64* numbers, i64 count,
                                        i64* scores) {
    const i64 at = grid_thread();
    if (at >= count) return;
    const Task task = TASK(0, numbers[at]);
    const Place place = locate(task, wanted[at]);
    const bool is_free = task.states[place.number] != CHANGED;
    for (int node = 0; node < task.group.stay; ++node)
        scores[at * most_nodes + node] = is_free ? score_of(task, place, node) : NO_SCORE;
}
