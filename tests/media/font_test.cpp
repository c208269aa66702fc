#include "media/font.h"

#include <fstream>

#include "media/canvas.h"
#include "media/shaping.h"
#include "support/errors.h"
#include "support/temporary_folder.h"

namespace tenon::testing {
namespace {

TEST(Font, ALabelIsDrawnIfTheFontHasItsLetters) {
  const std::vector<std::string> labels = {"żółw", "кошка", "猫", std::string(31, 'a') + "éé"};
  const Font font;
  EXPECT_EQ(caption_of(0, 0.5F, labels, font), "żółw 0.50");
  EXPECT_EQ(caption_of(1, 0.5F, labels, font), "кошка 0.50");
  EXPECT_EQ(caption_of(2, 0.5F, labels, font), "#2 0.50");
  EXPECT_EQ(caption_of(3, 0.5F, labels, font), std::string(31, 'a') + "é 0.50");
  EXPECT_EQ(caption_of(4, 0.5F, labels, font), "#4 0.50");
  // Cyrillic's first capital is drawn from the same outline as Latin's.
  EXPECT_EQ(font.letter("А", 20).ink, font.letter("A", 20).ink);
  EXPECT_NE(font.letter("Б", 20).ink, font.letter("A", 20).ink);
}

TEST(Font, ACutOrForeignFileIsRefused) {
  const TemporaryFolder folder;
  for (const std::string_view content :
       {carried_font().substr(0, 100'000), carried_font().substr(0, 20), {"ttcf"}, {""}}) {
    std::ofstream(folder / "a.ttf") << content;
    EXPECT_THAT(error_of(ErrorCode::kInvalidFile, [&] { Font(folder / "a.ttf"); }), HasSubstr("not a whole font"));
  }
  std::ofstream(folder / "a.ttf") << carried_font();
  EXPECT_TRUE(Font(folder / "a.ttf").has_all_of("γάτα"));
}

TEST(Shaping, ScriptsThatRunLeftwardsAreTurnedAndJoined) {
  EXPECT_EQ(as_drawn("a \u05D0\u05D1 12 \u05D2 0.90"), U"a \u05D2 12 \u05D1\u05D0 0.90");
  // "Salam": a first seen, a last lam-alef and a lone meem.
  EXPECT_EQ(as_drawn("\u0633\u0644\u0627\u0645"), U"\uFEE1\uFEFC\uFEB3");
  // "Bayt": a first beh, a middle yeh and a last teh.
  EXPECT_EQ(as_drawn("\u0628\u064A\u062A"), U"\uFE96\uFEF4\uFE91");
  EXPECT_EQ(as_drawn("a\xE7\x8C"), U"a\uFFFD");
}

}  // namespace
}  // namespace tenon::testing
