/* A library that somebody else has preloaded. */
#include <unistd.h>

int getpagesize(void) { return 12345; }
