/*
 * rankwire-no-gil.so, which python/rankwire/_watch/native.py loads into a rank. Its thread answers
 * the launcher when the Python thread cannot, because some call has kept the GIL for a second.
 *
 * That call may return at any moment, so nothing here may count on the rank standing still.
 */
#include <ctype.h>
#include <dlfcn.h>
#include <glob.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define EXPORTED __attribute__((visibility("default")))

enum { STUCK_AFTER_MS = 1000, PAUSE_MS = 50, SEND_TIMEOUT_S = 2, MOST_RECORDERS = 4 };

/* libstdc++'s std::string. Both languages return so large a value through a hidden pointer. */
struct cxx_string {
    char *data;
    size_t length;
    char short_text[16];
};

/* One of the two functions, or neither. A name is short enough to need no allocation. */
struct recorder {
    struct cxx_string (*dump)(bool with_entries, bool only_active);
    struct cxx_string (*dump_named)(bool with_entries, bool only_active,
                                    const struct cxx_string *name);
    char name[16];
};

typedef void stack_dump(int fd, void *thread_state);

/* Returns an errno. The new thread takes the caller's signal mask. The last two may be NULL. */
EXPORTED int rw_no_gil_start(int listener, stack_dump *dump_stack, void *thread_state);

/* `notes` is the first line of an answer. */
EXPORTED void rw_no_gil_update(const char *notes, const struct recorder *recorders, int count);

/* Says that the Python thread is running. */
EXPORTED void rw_no_gil_beat(void);

/* Returns once the thread will touch neither Python nor PyTorch again. */
EXPORTED void rw_no_gil_stop(void);

static struct {
    int listener;
    stack_dump *dump_stack;
    void *thread_state;
    void (*operator_delete)(void *);
    _Atomic long long beat_ms;

    pthread_mutex_t lock;
    char *notes; /* NULL while there is to be no answer */
    struct recorder recorders[MOST_RECORDERS];
} rank = {.lock = PTHREAD_MUTEX_INITIALIZER};

static long long now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000LL + now.tv_nsec / 1000000;
}

static bool is_stuck(void)
{
    return now_ms() - rank.beat_ms >= STUCK_AFTER_MS;
}

/* The dump throws if a thread's name is not UTF-8, and C cannot catch that. */
static bool has_plain_thread_names(void)
{
    glob_t names;
    bool are_plain = glob("/proc/self/task/*/comm", GLOB_NOSORT, NULL, &names) == 0;
    for (size_t i = 0; are_plain && i < names.gl_pathc; i++) {
        FILE *name = fopen(names.gl_pathv[i], "re");
        for (int byte; name && (byte = getc(name)) != EOF;)
            are_plain &= isascii(byte) != 0;
        if (name)
            fclose(name);
    }
    globfree(&names);
    return are_plain;
}

static void send_line(int fd, const char *text, size_t length)
{
    send(fd, text, length, MSG_NOSIGNAL);
    send(fd, "\n", 1, MSG_NOSIGNAL);
}

static void send_dump(int fd, const struct recorder *recorder)
{
    if ((!recorder->dump && !recorder->dump_named) || !has_plain_thread_names())
        return;
    struct cxx_string name = {.data = name.short_text, .length = strlen(recorder->name)};
    memcpy(name.short_text, recorder->name, sizeof name.short_text);
    struct cxx_string text =
        recorder->dump ? recorder->dump(true, false) : recorder->dump_named(true, false, &name);
    send_line(fd, text.data, text.length);
    if (text.length >= sizeof text.short_text)
        rank.operator_delete(text.data);
}

static int dump_stack_or_exit(void *fd)
{
    static const int endings[] = {SIGSEGV, SIGBUS, SIGABRT, SIGALRM};
    sigset_t caught;
    sigemptyset(&caught);
    for (size_t i = 0; i < sizeof endings / sizeof *endings; i++) {
        signal(endings[i], _exit);
        sigaddset(&caught, endings[i]);
    }
    sigprocmask(SIG_UNBLOCK, &caught, NULL);
    alarm(SEND_TIMEOUT_S);
    rank.dump_stack(*(int *)fd, rank.thread_state);
    return 0;
}

/* Frames are freed as soon as the rank goes on. So they are read by a process that shares its
 * memory, but not its signal handlers. That one sends no SIGCHLD, and wait() does not see it. */
static void send_stack(int fd)
{
    static _Alignas(16) char stack[64 << 10];
    pid_t reader =
        clone(dump_stack_or_exit, stack + sizeof stack, CLONE_VM | CLONE_FILES | CLONE_VFORK, &fd);
    if (reader > 0)
        waitpid(reader, NULL, __WALL);
    send_line(fd, "", 0); /* It may have ended within a line. */
}

/* As the Python thread does, but for the line that says why this one had to. */
static void answer(int fd)
{
    static const char mark[] = "Holds the GIL";
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &(struct timeval){SEND_TIMEOUT_S, 0},
               sizeof(struct timeval));
    send_line(fd, mark, strlen(mark));
    if (rank.dump_stack && rank.thread_state)
        send_stack(fd);
    send_line(fd, rank.notes, strlen(rank.notes));
    for (int i = 0; i < MOST_RECORDERS && rank.operator_delete; i++)
        send_dump(fd, &rank.recorders[i]);
}

static void accept_asker(void)
{
    struct ucred peer;
    int fd = accept4(rank.listener, NULL, NULL, SOCK_CLOEXEC);
    if (fd < 0)
        return;
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) == 0 &&
        peer.uid == geteuid())
        answer(fd);
    close(fd);
}

/* The pause gives the Python thread its turn, even if the whole process has just been continued. */
static void *stand_by(void *unused)
{
    struct pollfd listener = {rank.listener, POLLIN, 0};
    while (poll(&listener, 1, -1) < 0 || listener.revents == POLLIN) {
        poll(NULL, 0, PAUSE_MS);
        pthread_mutex_lock(&rank.lock);
        if (rank.notes && is_stuck())
            accept_asker();
        pthread_mutex_unlock(&rank.lock);
    }
    return unused;
}

/* An allocator may have replaced libstdc++'s own. */
static void *find_operator_delete(void)
{
    static const char name[] = "_ZdlPv";
    void *global = dlsym(RTLD_DEFAULT, name);
    void *library = global ? NULL : dlopen("libstdc++.so.6", RTLD_LAZY | RTLD_NOLOAD);
    return library ? dlsym(library, name) : global;
}

int rw_no_gil_start(int listener, stack_dump *dump_stack, void *thread_state)
{
    rank.operator_delete = find_operator_delete();
    rank.listener = listener;
    rank.dump_stack = dump_stack;
    rank.thread_state = thread_state;
    rw_no_gil_beat();
    pthread_t thread;
    int failure = pthread_create(&thread, NULL, stand_by, NULL);
    if (!failure) {
        pthread_setname_np(thread, "rw-no-gil");
        pthread_detach(thread);
    }
    return failure;
}

void rw_no_gil_update(const char *notes, const struct recorder *recorders, int count)
{
    pthread_mutex_lock(&rank.lock);
    free(rank.notes);
    rank.notes = notes ? strdup(notes) : NULL;
    for (int i = 0; i < MOST_RECORDERS; i++)
        rank.recorders[i] = i < count ? recorders[i] : (struct recorder){0};
    pthread_mutex_unlock(&rank.lock);
}

void rw_no_gil_beat(void)
{
    rank.beat_ms = now_ms();
}

void rw_no_gil_stop(void)
{
    rw_no_gil_update(NULL, NULL, 0);
}
