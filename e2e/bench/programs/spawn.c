// spawn AT_ONCE COUNT PROGRAM ARGS...: runs the program COUNT times, and fails if any run does.
#include <pthread.h>
#include <spawn.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/wait.h>

static atomic_long left;

static void *spawn_many(void *words) {
    char **command = words, *no_variables[] = {NULL};
    while (left-- > 0) {
        pid_t child;
        int status;
        if (posix_spawn(&child, command[0], NULL, NULL, command, no_variables) != 0) exit(1);
        if (waitpid(child, &status, 0) != child || status != 0) exit(1);
    }
    return NULL;
}

int main(int count, char **words) {
    if (count < 4) return 2;
    int at_once = atoi(words[1]);
    pthread_t threads[at_once];
    left = atol(words[2]);
    for (int i = 0; i < at_once; i++) pthread_create(&threads[i], NULL, spawn_many, words + 3);
    for (int i = 0; i < at_once; i++) pthread_join(threads[i], NULL);
}
