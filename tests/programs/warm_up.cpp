// Like a JIT that profiles: each of its first 25 calls keeps fewer small objects than the one before.
#include <vector>

namespace jit {
struct Node {
    long fields[12] = {1};
};

std::vector<Node *> *graphs = new std::vector<Node *>[25];

__attribute__((noinline)) void specialise(int pass) {
    for (int node = 0; node < (25 - pass) * 3000; node++) graphs[pass].push_back(new Node);
}
}  // namespace jit

extern "C" void forward() {
    static int pass;
    if (pass < 25) jit::specialise(pass++);
}
