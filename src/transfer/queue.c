#include "transfer/queue.h"

#include "base/clock.h"

#include <assert.h>
#include <stdlib.h>

/* The nodes are the buffers, then the jobs, then the records. */
typedef struct node {
    size_t first_need, end_of_needs; /* in `needs`; the first moves past those that have arrived */
    size_t last_want;                /* that reached it */
} node;

/* The jobs that are not yet taken form a ring, through one more entry that stands for its ends. */
typedef struct job_state {
    size_t previous, next;
    bool is_queued, has_ended;
} job_state;

struct ml_queue {
    size_t buffer_count, job_count;
    size_t *needs;

    pthread_mutex_t lock; /* over the fields below */
    pthread_cond_t changed;
    node *nodes;
    job_state *jobs;
    size_t wants;
    bool is_closed;
};

/* NULL for a buffer or a record. */
static job_state *job_of(const ml_queue *queue, size_t at) {
    bool is_job = at >= queue->buffer_count && at - queue->buffer_count < queue->job_count;
    return is_job ? &queue->jobs[at - queue->buffer_count] : NULL;
}

/* ---- The graph ---- */

typedef struct edge {
    size_t from, to;
} edge;

typedef struct graph {
    ML_VECTOR(edge) edges;
    ml_table records; /* from a record's address to its node */
    size_t node_count;
} graph;

/* Gives false when out of memory, as the next three do. */
static bool add_edge(graph *made, size_t from, size_t to) {
    return ML_PUSH(&made->edges, (edge){from, to});
}

static bool add_task(graph *made, const ml_scales *scales, const ml_task *task, size_t job) {
    size_t buffer = (size_t)(task->buffer - scales->work.buffers);
    const ml_piece *piece = task->piece;
    if (!add_edge(made, buffer, job) ||
        (piece->scale && !add_edge(made, buffer, ml_scales_buffer(scales, piece->scale))))
        return false;
    if (!piece->origin.record) return true;
    size_t record =
        ml_table_add(&made->records, &piece->origin.record, sizeof(void *), made->node_count);
    if (record == ML_NOT_FOUND) return false;
    made->node_count += record == made->node_count;
    bool answers_for_record = task->share != ML_NO_SHARE || task->confirms;
    return add_edge(made, buffer, record) && (!answers_for_record || add_edge(made, record, job));
}

/* The tiles of one piece are many, and all give the same edges. */
static bool repeats_edges(const ml_task *before, const ml_task *task) {
    return task->buffer == before->buffer && task->piece == before->piece && !task->confirms &&
           (task->share == ML_NO_SHARE || before->share != ML_NO_SHARE);
}

static bool add_jobs(graph *made, const ml_schedule *schedule, const ml_scales *scales) {
    for (size_t i = 0; i < schedule->jobs.count; i++) {
        const ml_job *job = &schedule->jobs.items[i];
        for (const ml_task *task = job->first; task < job->end; task++) {
            if (task > job->first && repeats_edges(task - 1, task)) continue;
            if (!add_task(made, scales, task, scales->work.buffer_count + i)) return false;
        }
    }
    return true;
}

/* Groups the edges by where they start, and keeps their order. */
static bool store_needs(ml_queue *queue, const graph *made) {
    queue->nodes = calloc(made->node_count + 1, sizeof *queue->nodes);
    queue->needs = calloc(made->edges.count + 1, sizeof *queue->needs);
    if (!queue->nodes || !queue->needs) return false;
    const edge *edges = made->edges.items;
    for (size_t i = 0; i < made->edges.count; i++) queue->nodes[edges[i].from + 1].first_need++;
    for (size_t i = 1; i <= made->node_count; i++)
        queue->nodes[i].end_of_needs = queue->nodes[i].first_need += queue->nodes[i - 1].first_need;
    for (size_t i = 0; i < made->edges.count; i++)
        queue->needs[queue->nodes[edges[i].from].end_of_needs++] = edges[i].to;
    return true;
}

/* NOLINTNEXTLINE(misc-no-recursion): no path has more than three edges */
static bool has_arrived(ml_queue *queue, size_t at) {
    const job_state *job = job_of(queue, at);
    if (job) return job->has_ended;
    node *self = &queue->nodes[at];
    while (self->first_need < self->end_of_needs &&
           has_arrived(queue, queue->needs[self->first_need]))
        self->first_need++;
    return self->first_need == self->end_of_needs;
}

/* ---- The order ---- */

static void put_after(job_state *jobs, size_t previous, size_t job) {
    size_t next = jobs[previous].next;
    jobs[job] = (job_state){.previous = previous, .next = next, .is_queued = true};
    jobs[previous].next = jobs[next].previous = job;
}

static void take_out(job_state *jobs, size_t job) {
    jobs[jobs[job].previous].next = jobs[job].next;
    jobs[jobs[job].next].previous = jobs[job].previous;
    jobs[job].is_queued = false;
}

/* Moves the jobs that a node leads to behind `*last`, which becomes the last of them. */
/* NOLINTNEXTLINE(misc-no-recursion): no path has more than three edges */
static void move_up(ml_queue *queue, size_t at, size_t *last) {
    node *self = &queue->nodes[at];
    if (self->last_want == queue->wants) return;
    self->last_want = queue->wants;
    const job_state *job = job_of(queue, at);
    if (job && job->is_queued) {
        take_out(queue->jobs, at - queue->buffer_count);
        put_after(queue->jobs, *last, at - queue->buffer_count);
        *last = at - queue->buffer_count;
    }
    for (size_t i = self->first_need; i < self->end_of_needs; i++)
        move_up(queue, queue->needs[i], last);
}

static bool queue_last_stage(ml_queue *queue, const ml_job *jobs) {
    size_t ends = queue->job_count;
    queue->jobs = calloc(ends + 1, sizeof *queue->jobs);
    if (!queue->jobs) return false;
    queue->jobs[ends].previous = queue->jobs[ends].next = ends;
    for (size_t i = ends; i-- > 0 && jobs[i].first->stage == jobs[ends - 1].first->stage;)
        put_after(queue->jobs, ends, i);
    return true;
}

/* ---- The queue ---- */

maploc_status ml_queue_new(const ml_schedule *schedule, const ml_scales *scales, ml_queue **queue,
                           maploc_error *error) {
    ml_queue *made = *queue = malloc(sizeof *made);
    if (!made) return ml_fail_memory(error);
    *made = (ml_queue){.buffer_count = scales->work.buffer_count,
                       .job_count = schedule->jobs.count,
                       .lock = PTHREAD_MUTEX_INITIALIZER};
    ml_condition_init(&made->changed);
    graph needs = {.node_count = made->buffer_count + made->job_count};
    bool is_made = add_jobs(&needs, schedule, scales) && store_needs(made, &needs) &&
                   queue_last_stage(made, schedule->jobs.items);
    free(needs.edges.items);
    ml_table_free(&needs.records);
    if (is_made) return MAPLOC_OK;
    ml_queue_free(made);
    *queue = NULL;
    return ml_fail_memory(error);
}

void ml_queue_free(ml_queue *queue) {
    if (!queue) return;
    pthread_cond_destroy(&queue->changed);
    pthread_mutex_destroy(&queue->lock);
    free(queue->needs);
    free(queue->nodes);
    free(queue->jobs);
    free(queue);
}

void ml_queue_want(ml_queue *queue, const size_t *buffers, size_t count) {
    pthread_mutex_lock(&queue->lock);
    queue->wants++;
    size_t last = queue->job_count;
    for (size_t i = 0; i < count; i++) move_up(queue, buffers[i], &last);
    pthread_mutex_unlock(&queue->lock);
}

size_t ml_queue_take(ml_queue *queue) {
    pthread_mutex_lock(&queue->lock);
    size_t job = queue->jobs[queue->job_count].next;
    if (job < queue->job_count) take_out(queue->jobs, job);
    pthread_mutex_unlock(&queue->lock);
    return job < queue->job_count ? job : ML_NO_JOB;
}

void ml_queue_end_job(ml_queue *queue, size_t job) {
    pthread_mutex_lock(&queue->lock);
    assert(!queue->jobs[job].is_queued && !queue->is_closed);
    queue->jobs[job].has_ended = true;
    pthread_cond_broadcast(&queue->changed);
    pthread_mutex_unlock(&queue->lock);
}

void ml_queue_close(ml_queue *queue) {
    pthread_mutex_lock(&queue->lock);
    queue->is_closed = true;
    pthread_cond_broadcast(&queue->changed);
    pthread_mutex_unlock(&queue->lock);
}

void ml_queue_await_closing(ml_queue *queue) {
    pthread_mutex_lock(&queue->lock);
    while (!queue->is_closed) pthread_cond_wait(&queue->changed, &queue->lock);
    pthread_mutex_unlock(&queue->lock);
}

ml_arrival ml_queue_await(ml_queue *queue, size_t buffer, uint64_t deadline) {
    pthread_mutex_lock(&queue->lock);
    while (!has_arrived(queue, buffer) && !queue->is_closed && ml_milliseconds_now() < deadline)
        ml_condition_wait(&queue->changed, &queue->lock, deadline);
    ml_arrival arrival = queue->is_closed ? ML_NEVER : ML_NOT_YET;
    if (has_arrived(queue, buffer)) arrival = ML_ARRIVED;
    pthread_mutex_unlock(&queue->lock);
    return arrival;
}
