/* Runs one OpenMP team, and prints each member's mask as the kernel reports it. */
#define _GNU_SOURCE
#include <omp.h>
#include <sched.h>
#include <stdio.h>

const char *team(void) {
    static cpu_set_t masks[256];
    static char text[1 << 16];
    int size = 0;
#pragma omp parallel
    {
        sched_getaffinity(0, sizeof masks[0], &masks[omp_get_thread_num()]);
#pragma omp master
        size = omp_get_num_threads();
    }
    char *end = text;
    for (int thread = 0; thread < size; thread++) {
        for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
            if (CPU_ISSET(cpu, &masks[thread])) end += sprintf(end, "%d ", cpu);
        end += sprintf(end, ";");
    }
    return text;
}

int main(void) { return puts(team()) < 0; }
